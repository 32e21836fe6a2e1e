//! Giving a service account least-privilege access over one administrator login, and taking it back.
//!
//! Start at [`AdminSession::set_up`]. `rights` says which privileges, `service account` how things are
//! named and recognised, and `plan` what to change. For access as code, [`records`] are the single
//! objects, and a [`NodeKey`] is a key with no service account.

mod account;
mod error;
mod key_file;
mod node_key;
mod nodes;
mod options;
mod plan;
pub mod records;
mod remove;
mod requests;
mod rights;
mod save;
mod session;
mod setup;
mod state;
mod step;
mod storage;
mod store;
#[cfg(test)]
mod tests;
mod verify;

pub use account::{AccountName, IssuedToken, ServiceAccount, is_restricted};
pub use error::AccessError;
pub use node_key::{AuthorizedKeys, NodeKey};
pub use options::{OldTokens, SetupOptions};
pub use rights::{ExtraPrivilege, Rights, RoleGrant};
pub use session::{AdminSession, SetupReporter};
pub use setup::SetupOutcome;
pub use state::AccessState;
pub(crate) use state::permissions_of;
pub use step::AccessStep;
pub use store::{Destinations, SecretStore};
