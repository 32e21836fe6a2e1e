//! The packet socket's filter. The socket sees all of the node's traffic, and this keeps all but
//! the few frames that discovery reads inside the kernel.

use std::net::IpAddr;

use nix::libc;
use pvelink_probe::{FrameDirection, IfIndex, PING_ID, TCP_PORT, Tag};
use socket2::SockFilter;

const KEEP: u32 = 1600;
const DROP: u32 = 0;

const JUMP_IF_EQUAL: u16 = 0x15;
const SET_X: u16 = 0x01;
const RETURN: u16 = 0x06;

/// Something to look at: an instruction that loads it, and its offset.
/// Offsets are those of an untagged frame. Register X holds the length of the tags to skip.
#[derive(Clone, Copy)]
struct FrameField(u16, u32);

const fn byte(offset: u32) -> FrameField {
    FrameField(0x50, offset)
}

const fn half(offset: u32) -> FrameField {
    FrameField(0x48, offset)
}

const fn word(offset: u32) -> FrameField {
    FrameField(0x40, offset)
}

const fn ancillary(what: i32) -> FrameField {
    FrameField(0x20, (libc::SKF_AD_OFF + what).cast_unsigned())
}

/// A field, a value, and whether they must be equal.
type Condition = (FrameField, u32, bool);

const LINK: FrameField = ancillary(libc::SKF_AD_IFINDEX);
const ARP: Condition = (half(12), 0x0806, true);
const IPV4: Condition = (half(12), 0x0800, true);
const IPV6: Condition = (half(12), 0x86dd, true);

fn has_direction(direction: FrameDirection) -> Condition {
    let is_outgoing = direction == FrameDirection::Outgoing;
    (ancillary(libc::SKF_AD_PKTTYPE), libc::PACKET_OUTGOING.into(), is_outgoing)
}

/// What the filter depends on.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Filter {
    /// Frames from these are dropped, except for replies that name a `claimed` address.
    pub muted: Vec<(IfIndex, FrameDirection)>,
    pub claimed: Vec<IpAddr>,
    /// On these taps, ARP on its way to the guest is received too.
    pub listening: Vec<IfIndex>,
    /// If not, the kernel does not even copy outgoing frames for the filter to look at.
    pub hears_outgoing: bool,
}

pub fn program(Filter { muted, claimed, listening, .. }: &Filter) -> Vec<SockFilter> {
    let is = |field: FrameField, value: u32| (field, value, true);
    let (ipv4, ipv6) =
        (|protocol: u32| is(byte(23), protocol), |protocol: u32| is(byte(20), protocol));
    let mut program = skip_tags();
    let mut rule =
        |conditions: &[Condition], verdict: u32| add_rule(&mut program, conditions, verdict);

    for ip in claimed {
        match ip {
            IpAddr::V4(ip) => rule(&[ARP, is(word(28), ip.to_bits()), is(half(20), 2)], KEEP),
            // The last four bytes of a neighbour advertisement's target are enough.
            IpAddr::V6(ip) => {
                let [.., a, b, c, d] = ip.octets();
                let target = is(word(74), u32::from_be_bytes([a, b, c, d]));
                rule(&[IPV6, ipv6(58), is(byte(54), 136), target], KEEP);
            }
        }
    }
    for (link, direction) in muted {
        rule(&[is(LINK, *link), has_direction(*direction)], DROP);
    }
    for link in listening {
        rule(&[is(LINK, *link), ARP], KEEP);
    }
    // DHCP, either way.
    rule(&[IPV4, ipv4(17), is(half(36), 68)], KEEP);
    rule(&[IPV6, ipv6(17), is(half(56), 546)], KEEP);
    rule(&[has_direction(FrameDirection::Outgoing)], DROP);
    rule(&[IPV4, ipv4(17), is(half(36), 67)], KEEP);
    rule(&[IPV6, ipv6(17), is(half(56), 547)], KEEP);

    rule(&[ARP], KEEP);
    rule(&[IPV4, ipv4(1), is(byte(34), 0), is(half(38), PING_ID.into())], KEEP);
    // The answer to a route probe has IP options.
    rule(&[IPV4, ipv4(1), (byte(14), 0x45, false)], KEEP);
    for error in [3, 11, 12] {
        rule(&[IPV4, ipv4(1), is(byte(34), error)], KEEP);
    }
    rule(&[IPV4, ipv4(6), is(half(36), TCP_PORT.into())], KEEP);
    rule(&[IPV6, ipv6(6), is(half(56), TCP_PORT.into())], KEEP);
    rule(&[IPV6, ipv6(58), is(byte(54), 129), is(half(58), PING_ID.into())], KEEP);
    for kind in [4, 135, 136] {
        rule(&[IPV6, ipv6(58), is(byte(54), kind)], KEEP);
    }
    // MLD comes behind a hop-by-hop header.
    rule(&[IPV6, ipv6(0)], KEEP);
    rule(&[], DROP);
    program
}

/// Sets X to the length of the VLAN tags in the frame's data. The kernel usually keeps the outermost
/// tag apart from the data, but not a second one, and not on every device.
fn skip_tags() -> Vec<SockFilter> {
    let FrameField(load, offset) = half(12);
    let skip_one = |length: u32| {
        [
            SockFilter::new(load, 0, 0, offset),
            SockFilter::new(JUMP_IF_EQUAL, 1, 0, Tag::DOT1Q.into()),
            SockFilter::new(JUMP_IF_EQUAL, 0, 1, Tag::DOT1AD.into()),
            SockFilter::new(SET_X, 0, 0, length),
        ]
    };
    [SockFilter::new(SET_X, 0, 0, 0)].into_iter().chain(skip_one(4)).chain(skip_one(8)).collect()
}

/// Adds a rule that ends with `verdict` if every condition holds, and else goes on to the next
/// rule.
fn add_rule(program: &mut Vec<SockFilter>, conditions: &[Condition], verdict: u32) {
    for (done, &(FrameField(load, offset), value, equal)) in conditions.iter().enumerate() {
        let rest = u8::try_from(2 * (conditions.len() - done) - 1).expect("a rule has a few tests");
        let (if_equal, if_not) = if equal { (0, rest) } else { (rest, 0) };
        program.push(SockFilter::new(load, 0, 0, offset));
        program.push(SockFilter::new(JUMP_IF_EQUAL, if_equal, if_not, value));
    }
    program.push(SockFilter::new(RETURN, 0, 0, verdict));
}
