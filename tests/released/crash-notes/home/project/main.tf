terraform {
  required_providers {
    proxmox = { source = "pvelink/proxmox" }
  }
}

resource "proxmox_vm_qemu" "returned" {
  name        = "returned"
  target_node = "pve"
  clone       = "template"
  vm_state    = "stopped"
}

resource "proxmox_vm_qemu" "unfinished" {
  name        = "unfinished"
  target_node = "pve"
  clone       = "template"
  memory      = 2048
  cipassword  = "lab-password"
  skip_ipv6   = true

  network {
    id     = 0
    model  = "virtio"
    bridge = "vmbr0"
  }
}

resource "proxmox_lxc" "container" {
  hostname     = "container"
  target_node  = "pve"
  ostemplate   = "local:vztmpl/debian.tar.zst"
  unprivileged = true
  start        = true

  rootfs {
    storage = "local-lvm"
    size    = "4G"
  }
  network {
    name   = "eth0"
    bridge = "vmbr0"
    ip     = "dhcp"
  }
}
