//! One packet socket for every tap: closing one takes the kernel 15 ms.

use std::io::{self, IoSlice};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use nix::libc;
use nix::sys::socket::{self, LinkAddr, SockaddrLike, sockopt};
use pvelink_probe::{Direction, Link};
use socket2::{Domain, Socket, Type};

use super::filter::{self, Filter};

const BUFFER: usize = 2 << 20;

pub struct PacketSocket {
    socket: Socket,
}

impl PacketSocket {
    pub fn open() -> io::Result<Self> {
        // A socket for ARP alone hears nothing on a bridge's port.
        const EVERYTHING: u16 = 0x0003;
        let protocol = i32::from(EVERYTHING.to_be()).into();
        let socket = Socket::new(Domain::PACKET, Type::RAW.nonblocking(), Some(protocol))?;
        let this = Self { socket };
        this.set_filter(&Filter::default())?;
        // Root may go past the system's limit. Otherwise the limit has to do.
        socket::setsockopt(&this.socket, sockopt::RcvBufForce, &BUFFER)
            .or_else(|_| this.socket.set_recv_buffer_size(BUFFER))?;
        socket::setsockopt(&this.socket, sockopt::SndBufForce, &BUFFER)
            .or_else(|_| this.socket.set_send_buffer_size(BUFFER))?;
        this.bypass_queueing()?;
        Ok(this)
    }

    pub fn set_filter(&self, filter: &Filter) -> io::Result<()> {
        self.socket.attach_filter(&filter::program(filter))
    }

    /// Returns how many of the frames the device took.
    pub fn send(&self, to: LinkAddr, frames: &[Vec<u8>]) -> usize {
        let frames: Vec<IoSlice> = frames.iter().map(|frame| IoSlice::new(frame)).collect();
        let mut sent = 0;
        while sent < frames.len()
            && let Ok(count @ 1..) = usize::try_from(self.send_some(&to, &frames[sent..]))
        {
            sent += count;
        }
        sent
    }

    #[expect(unsafe_code, reason = "musl's sendmmsg makes a system call for each frame")]
    fn send_some(&self, to: &LinkAddr, frames: &[IoSlice]) -> libc::c_long {
        let header = |frame: &IoSlice| {
            // SAFETY: it has only numbers and pointers. Zero also suits musl's padding fields.
            let mut header: libc::mmsghdr = unsafe { std::mem::zeroed() };
            header.msg_hdr.msg_name = to.as_ptr().cast_mut().cast();
            header.msg_hdr.msg_namelen = to.len();
            header.msg_hdr.msg_iov = std::ptr::from_ref(frame).cast_mut().cast();
            header.msg_hdr.msg_iovlen = 1;
            header
        };
        let mut headers: Vec<libc::mmsghdr> = frames.iter().map(header).collect();
        let socket = self.socket.as_raw_fd();
        // SAFETY: an `IoSlice` is an `iovec`, and all that the headers point to outlives the call.
        unsafe { libc::syscall(libc::SYS_sendmmsg, socket, headers.as_mut_ptr(), headers.len(), 0) }
    }

    /// The next frame that is waiting, if any.
    pub fn receive<'a>(&self, buffer: &'a mut [u8]) -> Option<(Link, Direction, &'a [u8])> {
        loop {
            // A device that is not Ethernet, such as a tunnel, has another kind of address.
            let (length, Some(from)) =
                socket::recvfrom::<LinkAddr>(self.socket.as_raw_fd(), buffer).ok()?
            else {
                continue;
            };
            let direction = if from.pkttype() == libc::PACKET_OUTGOING {
                Direction::Outgoing
            } else {
                Direction::Incoming
            };
            return Some((Link::try_from(from.ifindex()).ok()?, direction, &buffer[..length]));
        }
    }

    /// Whether a frame has been lost for lack of room since the last call.
    #[expect(unsafe_code, reason = "no crate wraps PACKET_STATISTICS")]
    pub fn has_overflowed(&self) -> bool {
        let mut statistics = libc::tpacket_stats { tp_packets: 0, tp_drops: 0 };
        let mut length: libc::socklen_t = 8;
        // SAFETY: the kernel writes at most `length` bytes, which is the size of `statistics`.
        let status = unsafe {
            libc::getsockopt(
                self.socket.as_raw_fd(),
                libc::SOL_PACKET,
                libc::PACKET_STATISTICS,
                (&raw mut statistics).cast(),
                &raw mut length,
            )
        };
        status != 0 || statistics.tp_drops > 0
    }

    /// Hands frames straight to the tap, past the traffic shaping of a NIC that has a `rate`.
    #[expect(unsafe_code, reason = "no crate wraps PACKET_QDISC_BYPASS")]
    fn bypass_queueing(&self) -> io::Result<()> {
        let on: libc::c_int = 1;
        // SAFETY: the kernel reads four bytes, which is the size of `on`.
        let status = unsafe {
            libc::setsockopt(
                self.socket.as_raw_fd(),
                libc::SOL_PACKET,
                libc::PACKET_QDISC_BYPASS,
                (&raw const on).cast(),
                4,
            )
        };
        if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }
}

impl AsFd for PacketSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
