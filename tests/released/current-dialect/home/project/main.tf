terraform {
  required_providers {
    proxmox = { source = "pvelink/proxmox" }
  }
}

resource "proxmox_vm_qemu" "clone" {
  vmid        = 100
  name        = "clone"
  target_node = "pve"
  clone       = "template"
  description = "A clone"
  tags        = "web;blue"
  pool        = "lab"
  memory      = 2048
  scsihw      = "virtio-scsi-single"
  ciuser      = "debian"
  cipassword  = "lab-password"
  sshkeys     = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f me@laptop"
  nameserver  = "198.18.0.1"
  ipconfig0   = "ip=dhcp"
  ipconfig1   = "ip=198.19.20.50/24"
  skip_ipv6   = true

  cpu {
    cores = 2
    type  = "host"
  }
  disks {
    ide {
      ide2 {
        cloudinit { storage = "local-lvm" }
      }
    }
    scsi {
      scsi0 {
        disk {
          storage = "local-lvm"
          size    = "4G"
          discard = true
        }
      }
      scsi1 {
        disk {
          storage = "vmdata"
          size    = "8G"
          backup  = false
        }
      }
    }
  }
  network {
    id     = 0
    model  = "virtio"
    bridge = "vmbr0"
  }
  network {
    id     = 1
    model  = "virtio"
    bridge = "vmbr0"
    tag    = 20
  }
  serial { id = 0 }
}

resource "proxmox_vm_qemu" "linked" {
  vmid       = 101
  name       = "linked"
  clone      = "template"
  full_clone = false
  vm_state   = "stopped"

  disk {
    slot    = "scsi0"
    storage = "local-lvm"
    size    = "2G"
  }
}

resource "proxmox_vm_qemu" "imported" {
  name        = "vm-200"
  target_node = "pve"
  memory      = 2048
  scsihw      = "virtio-scsi-single"

  cpu { cores = 2 }
  disks {
    scsi {
      scsi0 {
        disk {
          storage = "local-lvm"
          size    = "10G"
        }
      }
    }
  }
  network {
    id     = 0
    model  = "virtio"
    bridge = "vmbr0"
  }
}

resource "proxmox_lxc" "container" {
  vmid         = 102
  hostname     = "container"
  target_node  = "pve"
  ostemplate   = "local:vztmpl/debian.tar.zst"
  password     = "lab-password"
  unprivileged = true
  start        = true
  tags         = "db"

  features { nesting = true }
  rootfs {
    storage = "local-lvm"
    size    = "4G"
  }
  mountpoint {
    key     = "0"
    slot    = 0
    mp      = "/srv"
    storage = "vmdata"
    size    = "1G"
  }
  network {
    name   = "eth0"
    bridge = "vmbr0"
    ip     = "dhcp"
  }
}
