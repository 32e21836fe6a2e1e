//! The acceptance suite. With `PVELINK_ACCEPTANCE=1` it runs against the Proxmox that the usual
//! variables name, where it changes only objects that it made. Otherwise it runs in two labs.

mod as_code;
mod client;
mod images;
mod provider;
mod security;
mod setup;
mod snippets;
mod test_cluster;
