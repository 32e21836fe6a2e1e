//! The addresses of one guest whose state the caller has just read from the API.
//!
//! [`GuestSearch::wait`] is for a guest that was just created or changed, and
//! [`GuestSearch::refresh`] checks the addresses that were recorded for it. Unlike
//! [`find`](super::find()), both accept a static address from the guest's config without asking.

mod options;
mod query;
mod search;

pub use options::AddressOptions;
pub use query::{GuestSearch, NoAddress, SearchContext};
pub use search::{AddressNotice, AddressPair, NotBack, StartListener};
