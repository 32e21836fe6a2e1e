//! Access as code: roles, users, tokens, ACLs, pools and node keys.
//!
//! [`kinds`] has the table of each kind of record, and [`record`] the life cycle that they share.

mod kinds;
mod node_key;
mod record;

pub use node_key::NodeKeyResource;
pub use record::RecordResource;
