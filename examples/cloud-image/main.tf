# From a cloud image to VMs that you can log in to. Run `pvelink setup` and `pvelink provider install` first.

variable "images" { default = "https://cloud.debian.org/images/cloud/trixie/latest" }
variable "node" { default = "pve" }
variable "storage" { default = "local-lvm" }
variable "ssh_key" { type = string }

resource "proxmox_template" "debian" {
  name     = "debian-13"
  image    = "${var.images}/debian-13-genericcloud-amd64.qcow2"
  checksum = "${var.images}/SHA512SUMS"
  nodes    = ["all"]
  storage  = var.storage
  agent    = true
}

resource "proxmox_vm_qemu" "web" {
  name        = "web"
  target_node = var.node
  clone       = proxmox_template.debian.name
  full_clone  = false
  memory      = 1024
  ipconfig0   = "ip=dhcp"
  ciuser      = "debian"
  sshkeys     = var.ssh_key
  agent       = 1
}

output "address" {
  value = proxmox_vm_qemu.web.default_ipv4_address
}
