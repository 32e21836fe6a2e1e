//! A guest's addresses: their attributes, and the search that fills them in.

mod search;
mod table;

pub use search::{refresh, start_hook, wait};
pub use table::{ADDRESSES, SSH_HOST, attributes, store};
