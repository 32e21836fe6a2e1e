terraform {
  required_providers {
    proxmox = { source = "pvelink/proxmox", version = "2.9.14" }
  }
}

resource "proxmox_vm_qemu" "clone" {
  vmid                    = 100
  name                    = "clone"
  target_node             = "pve"
  clone                   = "template"
  desc                    = "A clone"
  cpu                     = "host,flags=+aes"
  cores                   = 2
  boot                    = "c"
  bootdisk                = "scsi0"
  cloudinit_cdrom_storage = "vmdata"
  ciuser                  = "debian"
  cipassword              = "lab-password"
  sshkeys                 = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f me@laptop"
  ipconfig0               = "ip=dhcp"
  ipconfig1               = "ip=198.19.20.50/24"

  disk {
    type    = "scsi"
    storage = "local-lvm"
    size    = "4G"
    ssd     = 1
    discard = "on"
  }
  disk {
    type    = "virtio"
    storage = "vmdata"
    size    = "8G"
    mbps    = 50
    backup  = false
  }
  network {
    model  = "virtio"
    bridge = "vmbr0"
    tag    = -1
  }
  network {
    model  = "virtio"
    bridge = "vmbr0"
    tag    = 20
  }
}

resource "proxmox_vm_qemu" "imported" {
  name        = "vm-200"
  target_node = "pve"
  memory      = 2048
  cores       = 2
  scsihw      = "virtio-scsi-single"

  disk {
    type    = "scsi"
    storage = "local-lvm"
    size    = "10G"
  }
  network {
    model  = "virtio"
    bridge = "vmbr0"
  }
}
