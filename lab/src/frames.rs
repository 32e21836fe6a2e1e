//! Builds and sends raw Ethernet frames, for traffic that no ordinary program sends.

use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::ifaddrs::getifaddrs;
use nix::sys::socket::{AddressFamily, MsgFlags, SockFlag, SockType, bind, send, socket};

pub const BROADCAST: &str = "ff:ff:ff:ff:ff:ff";

/// Sends `frame` on `interface` for ever, with `pause` after each.
pub fn repeat(interface: &str, frame: &[u8], pause: Duration) -> Result<()> {
    let link = (getifaddrs()?.filter(|found| found.interface_name == interface))
        .find_map(|found| found.address?.as_link_addr().copied())
        .with_context(|| format!("this host has no interface `{interface}`"))?;
    let socket = socket(AddressFamily::Packet, SockType::Raw, SockFlag::SOCK_CLOEXEC, None)?;
    bind(socket.as_raw_fd(), &link)?;
    loop {
        // A full queue or a link that is down loses the frame, as a wire would.
        let _ = send(socket.as_raw_fd(), frame, MsgFlags::empty());
        std::thread::sleep(pause);
    }
}

/// Runs [`repeat`] in the background. An error ends the process, so that no test can pass without
/// the traffic.
pub fn keep_sending(interface: String, frame: Vec<u8>, pause: Duration) {
    std::thread::spawn(move || {
        if let Err(error) = repeat(&interface, &frame, pause) {
            eprintln!("error: {error:#}");
            std::process::exit(crate::FAILED.into());
        }
    });
}

/// An ARP frame. In a reply, `to` is also the target's hardware address.
#[derive(clap::Args)]
#[group(skip)]
pub struct ArpFrame {
    #[arg(long)]
    pub reply: bool,
    /// The sender's MAC
    pub from: String,
    pub sender: Ipv4Addr,
    /// The MAC that the frame is sent to
    pub to: String,
    pub target: Ipv4Addr,
}

impl ArpFrame {
    pub fn frame(&self) -> Result<Vec<u8>> {
        let (from, to) = (mac(&self.from)?, mac(&self.to)?);
        let (operation, target_mac) = if self.reply { (2, to) } else { (1, [0; 6]) };
        let header = [0x08, 0x06, 0, 1, 0x08, 0, 6, 4, 0, operation];
        let (sender, target) = (self.sender.octets(), self.target.octets());
        Ok([&to[..], &from, &header, &from, &sender, &target_mac, &target].concat())
    }
}

/// An empty UDP datagram to the discard port.
pub fn datagram(from: &str, source: Ipv4Addr, to: &str, target: Ipv4Addr) -> Result<Vec<u8>> {
    let start = [0x45, 0, 0, 28, 0, 0, 0, 0, 63, 17, 0, 0];
    let mut ip = [&start[..], &source.octets(), &target.octets()].concat();
    let sum = ip.chunks(2).fold(0u16, |sum, pair| {
        let (sum, carry) = sum.overflowing_add(u16::from_be_bytes([pair[0], pair[1]]));
        sum + u16::from(carry)
    });
    ip[10..12].copy_from_slice(&(!sum).to_be_bytes());
    Ok([&mac(to)?[..], &mac(from)?, &[0x08, 0], &ip, &[0, 9, 0, 9, 0, 8, 0, 0]].concat())
}

fn mac(text: &str) -> Result<[u8; 6]> {
    let bytes: Option<Vec<u8>> =
        text.split(':').map(|it| u8::from_str_radix(it, 16).ok()).collect();
    bytes.and_then(|bytes| bytes.try_into().ok()).with_context(|| format!("`{text}` is no MAC"))
}
