# Addresses for VMs that another provider manages. That one keeps the local name `proxmox`.
# Run `pvelink setup --read-only` and `pvelink provider install` first.

terraform {
  required_providers {
    proxmox = { source = "bpg/proxmox" }
    pvelink = { source = "pvelink/proxmox" }
  }
}

data "pvelink_addresses" "web" {
  vmids = local.vmids
  wait  = "2m"
}

output "addresses" {
  value = data.pvelink_addresses.web.addresses
}
