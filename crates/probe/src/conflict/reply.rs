//! Recognising a frame in which a machine claims an address.

use std::net::IpAddr;

use pvelink_model::Mac;

use crate::frame::parse::{Frame, Payload};

/// A frame that says "I have this address".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct AddressReply {
    pub ip: IpAddr,
    pub from: Mac,
    pub to: Mac,
    /// Whether it answers ARP from 0.0.0.0, which Linux never answers by proxy.
    pub is_for_probe: bool,
}

impl AddressReply {
    pub fn of(frame: &Frame) -> Option<Self> {
        let (ip, is_for_probe) = match frame.payload {
            Payload::Arp(arp) if arp.is_reply => (arp.sender.into(), arp.target.is_unspecified()),
            Payload::Advertised(ip) => (ip.into(), false),
            _ => return None,
        };
        Some(Self { ip, from: frame.from, to: frame.to, is_for_probe })
    }
}
