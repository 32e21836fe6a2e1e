# The address of every guest, by vmid. Name the node first:
#
#   export PVELINK_SSH=root@pve
#   terraform init && terraform apply

data "external" "get-ip-of-vms-based-on-mac" {
  program     = ["pvelink", "external"]
  working_dir = "scripts/"
}

output "qemu_ip_addresses" {
  value = data.external.get-ip-of-vms-based-on-mac.result
}
