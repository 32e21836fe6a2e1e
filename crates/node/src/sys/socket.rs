//! One packet socket for every tap: closing one takes the kernel 15 ms.

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use nix::libc;
use nix::sys::socket::{self, sockopt};
use pvelink_probe::{FrameDirection, IfIndex, RawFrame};
use socket2::{Domain, Socket, Type};

use super::filter::{self, Filter};

const BUFFER: usize = 2 << 20;

const NO_DEVICE: libc::sockaddr_ll = libc::sockaddr_ll {
    // `AF_PACKET`
    sll_family: 17,
    sll_protocol: 0,
    sll_ifindex: 0,
    sll_hatype: 0,
    sll_pkttype: 0,
    sll_halen: 0,
    sll_addr: [0; 8],
};
const ADDRESS_LENGTH: libc::socklen_t = 20;

/// The one control message that comes with each frame.
#[repr(C)]
struct Control {
    header: libc::cmsghdr,
    data: libc::tpacket_auxdata,
}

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
        // Frames go straight to the tap, past the traffic shaping of a NIC that has a `rate`.
        this.set_option(libc::PACKET_QDISC_BYPASS, true)?;
        // Each frame comes with the VLAN tag that the kernel has taken off it.
        this.set_option(libc::PACKET_AUXDATA, true)?;
        Ok(this)
    }

    pub fn set_filter(&self, filter: &Filter) -> io::Result<()> {
        self.set_option(libc::PACKET_IGNORE_OUTGOING, !filter.hears_outgoing)?;
        self.socket.attach_filter(&filter::program(filter))
    }

    /// Returns how many of the frames the device took.
    pub fn send(&self, link: IfIndex, frames: &[RawFrame]) -> usize {
        let to = libc::sockaddr_ll { sll_ifindex: link.cast_signed(), ..NO_DEVICE };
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
    fn send_some(&self, to: &libc::sockaddr_ll, frames: &[IoSlice]) -> libc::c_long {
        let header = |frame: &IoSlice| {
            // SAFETY: it has only numbers and pointers. Zero also suits musl's padding fields.
            let mut header: libc::mmsghdr = unsafe { std::mem::zeroed() };
            header.msg_hdr.msg_name = std::ptr::from_ref(to).cast_mut().cast();
            header.msg_hdr.msg_namelen = ADDRESS_LENGTH;
            header.msg_hdr.msg_iov = std::ptr::from_ref(frame).cast_mut().cast();
            header.msg_hdr.msg_iovlen = 1;
            header
        };
        let mut headers: Vec<libc::mmsghdr> = frames.iter().map(header).collect();
        let socket = self.socket.as_raw_fd();
        // SAFETY: an `IoSlice` is an `iovec`, and all that the headers point to outlives the call.
        unsafe { libc::syscall(libc::SYS_sendmmsg, socket, headers.as_mut_ptr(), headers.len(), 0) }
    }

    /// The next frame that is waiting, if any, with all its VLAN tags.
    pub fn receive<'a>(&self, buffer: &'a mut [u8]) -> Option<(IfIndex, FrameDirection, &'a [u8])> {
        const TAG: usize = 4;
        const MACS: usize = 12;
        // A device that is not Ethernet, such as a tunnel, has other headers.
        let (length, from, about) = std::iter::from_fn(|| self.receive_raw(&mut buffer[TAG..]))
            .find(|(_, from, _)| from.sll_hatype == libc::ARPHRD_ETHER)?;
        let mut start = TAG;
        if about.tp_status & libc::TP_STATUS_VLAN_VALID != 0 {
            buffer.copy_within(TAG..TAG + MACS, 0);
            let tag = [about.tp_vlan_tpid.to_be_bytes(), about.tp_vlan_tci.to_be_bytes()];
            buffer[MACS..MACS + TAG].copy_from_slice(tag.as_flattened());
            start = 0;
        }
        let is_outgoing = from.sll_pkttype == libc::PACKET_OUTGOING;
        let direction =
            if is_outgoing { FrameDirection::Outgoing } else { FrameDirection::Incoming };
        Some((from.sll_ifindex.cast_unsigned(), direction, &buffer[start..TAG + length]))
    }

    #[expect(unsafe_code, reason = "no crate wraps PACKET_AUXDATA")]
    fn receive_raw(
        &self,
        buffer: &mut [u8],
    ) -> Option<(usize, libc::sockaddr_ll, libc::tpacket_auxdata)> {
        let (mut from, mut data) = (NO_DEVICE, IoSliceMut::new(buffer));
        // SAFETY: both have only numbers and pointers.
        let (mut header, mut control): (libc::msghdr, Control) = unsafe { std::mem::zeroed() };
        header.msg_name = (&raw mut from).cast();
        header.msg_namelen = ADDRESS_LENGTH;
        header.msg_iov = (&raw mut data).cast();
        header.msg_iovlen = 1;
        header.msg_control = (&raw mut control).cast();
        #[allow(clippy::useless_conversion, reason = "the type differs between musl and glibc")]
        let control_length = size_of::<Control>().try_into().ok()?;
        header.msg_controllen = control_length;
        // SAFETY: an `IoSliceMut` is an `iovec`, and the header gives the true size of each buffer.
        let length = unsafe { libc::recvmsg(self.socket.as_raw_fd(), &raw mut header, 0) };
        Some((usize::try_from(length).ok()?, from, control.data))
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

    #[expect(unsafe_code, reason = "no crate wraps these options")]
    fn set_option(&self, option: libc::c_int, is_on: bool) -> io::Result<()> {
        let on = libc::c_int::from(is_on);
        // SAFETY: the kernel reads four bytes, which is the size of `on`.
        let status = unsafe {
            libc::setsockopt(
                self.socket.as_raw_fd(),
                libc::SOL_PACKET,
                option,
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
