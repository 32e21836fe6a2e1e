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

/// A linked clone called `web`, which takes its address from DHCP.
const WEB_CLONE: &str = r#"
resource "proxmox_vm_qemu" "web" {
  name        = "web"
  target_node = "pve"
  clone       = "template"
  full_clone  = false
  ipconfig0   = "ip=dhcp"
}
"#;

fn variable(name: &str) -> String {
    std::env::var(name).unwrap()
}
