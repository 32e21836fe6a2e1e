terraform {
  required_providers {
    proxmox = { source = "pvelink/proxmox" }
  }
}
