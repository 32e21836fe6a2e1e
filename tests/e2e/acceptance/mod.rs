//! The acceptance suite. With `PVELINK_ACCEPTANCE=1` it runs against the Proxmox that the usual
//! connection variables name, and changes only objects that it created. Otherwise it runs in two
//! labs, one for Proxmox 8 and one for Proxmox 9.

mod as_code;
mod client;
mod images;
mod provider;
mod security;
mod setup;
mod snippets;
mod test_cluster;
