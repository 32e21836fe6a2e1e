//! Tests the provider's installation, provider block and data source, under Terraform and OpenTofu.

mod addresses;
mod block;
mod examples;
mod install;
mod reference;

/// A configuration whose output `addresses` is the map of every guest.
const ALL_ADDRESSES: &str = r#"
data "proxmox_addresses" "all" {}
output "addresses" { value = data.proxmox_addresses.all.addresses }
"#;

fn variable(name: &str) -> String {
    std::env::var(name).unwrap()
}
