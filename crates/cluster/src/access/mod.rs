//! Creates and removes service accounts: a user, a token and an SSH key with the least privileges.
//!
//! Start at [`AdminSession::set_up`]. `rights` chooses the privileges, `account` names and
//! recognises the objects, and `plan` works out the changes. [`records`] manages single users,
//! roles, tokens, ACLs and pools, and a [`NodeKey`] is a restricted key with no service account.

mod account;
mod error;
mod key_file;
mod node_key;
mod nodes;
mod options;
mod plan;
mod pvesh;
pub mod records;
mod rights;
mod save;
mod session;
mod setup;
mod state;
mod step;
mod store;
#[cfg(test)]
mod tests;
mod verify;

pub use account::{AccountName, IssuedToken, ServiceAccount, is_restricted};
pub use error::AccessError;
pub use node_key::{AuthorizedKeys, NodeKey};
use nodes::{ClusterNodes, ContactResolver};
pub use options::{OldTokens, SetupOptions};
pub use rights::{ExtraPrivilege, Rights, RoleGrant};
pub use session::{AdminSession, SetupReporter};
pub use setup::SetupOutcome;
pub use state::AccessState;
pub(crate) use state::permissions_of;
pub use step::AccessStep;
pub use store::{Destinations, SecretStore};
