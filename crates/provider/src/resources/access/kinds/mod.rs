//! The tables of roles, users, tokens, ACLs and pools, and their mapping to Proxmox's records.

mod acl;
mod attributes;
mod pool;
mod role;
mod token;
mod user;

#[cfg(test)]
mod tests;
