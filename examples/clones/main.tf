# Linked clones with DHCP and no guest agent. Run `pvelink setup` and `pvelink provider install` first.

variable "vms" { default = 9 }
variable "node" { default = "pve" }
variable "template" { default = "template" }

resource "proxmox_vm_qemu" "web" {
  count       = var.vms
  name        = "web-${count.index + 1}"
  target_node = var.node
  clone       = var.template
  full_clone  = false
  memory      = 1024
  ipconfig0   = "ip=dhcp"
}

output "addresses" {
  value = { for vm in proxmox_vm_qemu.web : vm.vmid => vm.default_ipv4_address }
}
