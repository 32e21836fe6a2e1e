//! Giving a holder least-privilege access over one administrator login, and taking it back.
//!
//! Start at [`Administrator::set_up`]. `rights` says which privileges, `holder` how things are
//! named and recognised, and `plan` what to change. For access as code, [`records`] are the single
//! objects, and a [`NodeKey`] is a key with no holder.

mod administrator;
mod content;
mod error;
mod handover;
mod holder;
mod keys;
mod node_key;
mod plan;
mod proof;
pub mod records;
mod remove;
mod rights;
mod setup;
mod state;
mod step;
mod store;
mod survey;
#[cfg(test)]
mod tests;
mod wish;

pub use administrator::{Administrator, Report};
pub use error::Error;
pub use holder::{Holder, Issued, Name, is_restricted};
pub use node_key::{KeyRing, NodeKey};
pub use rights::{Extra, Grant, Rights};
pub use setup::Outcome;
pub use state::State;
pub(crate) use state::permissions_of;
pub use step::Step;
pub use store::{Destinations, Store};
pub use wish::{Old, Wish};

/// An error's text up to its `fix:` line.
pub(crate) fn without_fix(text: &str) -> &str {
    text.split_once("\nfix: ").map_or(text, |(cause, _)| cause)
}
