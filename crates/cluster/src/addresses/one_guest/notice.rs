//! What a search for one guest has to tell the user, and why it found no address.

use std::net::IpAddr;

use pvelink_model::Problem;
use pvelink_model::advice::Message;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AddressNotice {
    /// A wait ended with no address of this family.
    Missing { ipv6: bool, why: NoAddress },
    /// A wait ended before the guest accepted a connection on the port.
    PortClosed(NoAddress),
    /// The guest has moved to another network, and still answers on its old address.
    KeptOnNewNetwork(IpAddr),
    /// A refresh found that the guest no longer has its last address.
    Lost(IpAddr, NoAddress),
    /// A refresh could neither confirm nor rule out the last address, and so kept it.
    Unchecked(IpAddr, NoAddress),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NoAddress {
    /// The guest was asked. Its report has this problem, or none for this address family.
    Reported(Option<Problem>),
    /// The guest has no agent, and no SSH login is configured.
    NoSource,
    /// The node has another guest under this vmid, or belongs to another cluster.
    OtherGuest,
    /// The login, or another step before the guest could be asked, failed.
    Failed(Message),
}
