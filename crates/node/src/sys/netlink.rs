//! Asking the kernel about its network over rtnetlink. `man 7 rtnetlink` has the formats.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use netlink_packet_core::{NLM_F_DUMP, NLM_F_REQUEST, NetlinkBuffer, NlasIterator};
use nix::libc;
use nix::sys::socket::{
    self, AddressFamily, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType,
};

/// The kernel fills at most this much for one read of a dump.
const BUFFER: usize = 32 << 10;
const HEADER: usize = 16;

pub struct Netlink {
    socket: OwnedFd,
    buffer: Vec<u8>,
}

/// A request: its type, the fixed struct that it starts with, and its attributes.
pub struct NetlinkRequest<'a> {
    pub kind: u16,
    pub fixed: &'a [u8],
    pub attributes: &'a [(u16, &'a [u8])],
}

impl Netlink {
    pub fn open() -> io::Result<Self> {
        Ok(Self { socket: open(SockFlag::empty())?, buffer: vec![0; BUFFER] })
    }

    /// Asks for every object of a kind, and passes each to `each`.
    pub fn dump(
        &mut self,
        request: &NetlinkRequest,
        mut each: impl FnMut(&[u8]),
    ) -> io::Result<()> {
        self.send(request, NLM_F_DUMP)?;
        while self.receive(&mut each)? {}
        Ok(())
    }

    /// Asks for one object. It is an error if there is none.
    pub fn get(
        &mut self,
        request: &NetlinkRequest,
        mut found: impl FnMut(&[u8]),
    ) -> io::Result<()> {
        self.send(request, 0)?;
        self.receive(&mut found).map(drop)
    }

    fn send(&self, request: &NetlinkRequest, flags: u16) -> io::Result<()> {
        let mut body = request.fixed.to_vec();
        for (kind, value) in request.attributes {
            let length = u16::try_from(4 + value.len()).map_err(io::Error::other)?;
            body.extend([&length.to_ne_bytes(), &kind.to_ne_bytes(), *value].concat());
            body.resize(body.len().next_multiple_of(4), 0);
        }
        let length = u32::try_from(HEADER + body.len()).map_err(io::Error::other)?;
        let (kind, flags) = (request.kind.to_ne_bytes(), (NLM_F_REQUEST | flags).to_ne_bytes());
        let message = [&length.to_ne_bytes()[..], &kind, &flags, &[0; 8], &body].concat();
        socket::send(self.socket.as_raw_fd(), &message, MsgFlags::empty())?;
        Ok(())
    }

    /// Reads one batch of messages, and says whether a dump has more.
    fn receive(&mut self, each: &mut impl FnMut(&[u8])) -> io::Result<bool> {
        let length = socket::recv(self.socket.as_raw_fd(), &mut self.buffer, MsgFlags::empty())?;
        let mut rest = &self.buffer[..length];
        while !rest.is_empty() {
            let message = NetlinkBuffer::new(rest).map_err(io::Error::other)?;
            if let libc::NLMSG_DONE | libc::NLMSG_ERROR = i32::from(message.message_type()) {
                return match field(message.payload(), 0).map_or(0, i32::from_ne_bytes) {
                    0.. => Ok(false),
                    error => Err(io::Error::from_raw_os_error(-error)),
                };
            }
            each(message.payload());
            rest = rest.get((message.length() as usize).next_multiple_of(4)..).unwrap_or_default();
        }
        Ok(true)
    }
}

fn open(flags: SockFlag) -> nix::Result<OwnedFd> {
    let flags = flags | SockFlag::SOCK_CLOEXEC;
    socket::socket(AddressFamily::Netlink, SockType::Raw, flags, SockProtocol::NetlinkRoute)
}

/// The kernel's `struct ifinfomsg`, which names a device, or every device if `link` is 0.
pub fn link_header(family: u8, link: u32) -> [u8; 16] {
    let mut header = [0; 16];
    header[0] = family;
    header[4..8].copy_from_slice(&link.to_ne_bytes());
    header
}

pub fn field<const N: usize>(data: &[u8], at: usize) -> Option<[u8; N]> {
    data.get(at..)?.first_chunk().copied()
}

/// The attributes in `data`, by number.
pub fn attributes(data: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    let all = NlasIterator::new(data).into_iter().flatten();
    all.map(|attribute| (attribute.kind_bare(), attribute.value()))
}

pub fn attribute(data: &[u8], wanted: u16) -> Option<&[u8]> {
    attributes(data).find(|(kind, _)| *kind == wanted).map(|(_, value)| value)
}

/// Readable whenever a device comes, goes or changes.
pub struct LinkEvents(OwnedFd);

impl LinkEvents {
    pub fn open() -> io::Result<Self> {
        let events = open(SockFlag::SOCK_NONBLOCK)?;
        socket::bind(events.as_raw_fd(), &NetlinkAddr::new(0, libc::RTMGRP_LINK.cast_unsigned()))?;
        Ok(Self(events))
    }

    /// Whether anything has happened since the last call.
    pub fn take(&self) -> bool {
        let next = || socket::recv(self.0.as_raw_fd(), &mut [0], MsgFlags::empty());
        let is_event =
            |result: &nix::Result<usize>| matches!(result, Ok(_) | Err(nix::Error::ENOBUFS));
        std::iter::repeat_with(next).take_while(is_event).count() > 0
    }
}

impl AsFd for LinkEvents {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
