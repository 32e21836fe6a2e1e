//! Finding guests' addresses across a cluster.
//!
//! Each node is asked about its own guests. The API is asked only about those that this leaves
//! without an address, so a dead agent cannot hold up a guest that the probe has found.
//!
//! [`find()`] searches for any selection of guests. [`GuestSearch`] is for a caller that manages one
//! guest and records its addresses, as a Terraform resource does.

mod answer;
mod api_source;
mod cache;
mod find;
mod identity;
mod one_guest;
mod request;
mod search;
mod shared_problems;
mod sources;

pub use answer::shared_macs;
pub use cache::AddressCache;
pub use find::{Watch, find, find_among};
pub use one_guest::{
    AddressNotice, AddressOptions, AddressPair, GuestSearch, NoAddress, NotBack, SearchContext,
    StartListener,
};
pub use request::{DEFAULT_WAIT, FindRequest, parse_wait};
pub use shared_problems::{SharedProblem, group_problems};
pub use sources::{FindError, Sources};
