terraform {
  required_providers {
    proxmox = { source = "pvelink/proxmox" }
  }
}

resource "proxmox_pool" "ci" {
  poolid  = "ci"
  comment = "For CI"
}

resource "proxmox_role" "watcher" {
  role_id    = "Watcher"
  privileges = ["VM.Audit", "Pool.Audit"]
}

resource "proxmox_user" "ci" {
  user_id         = "ci@pve"
  comment         = "Reads the guests"
  email           = "ci@example.com"
  password        = "lab-password"
  expiration_date = "2099-01-01T00:00:00Z"
}

resource "proxmox_user_token" "ci" {
  user_id    = proxmox_user.ci.id
  token_name = "terraform"
}

resource "proxmox_acl" "token" {
  path     = "/"
  role_id  = proxmox_role.watcher.id
  token_id = proxmox_user_token.ci.id
}

resource "proxmox_node_key" "ci" {
  name      = "ci"
  read_only = true
}

resource "proxmox_snippet" "vendor" {
  name    = "vendor.yml"
  content = "#cloud-config\npackages: [htop]\n"
}

resource "proxmox_cloud_init_disk" "web" {
  name      = "web"
  pve_node  = "pve"
  storage   = "local"
  user_data = "#cloud-config\nhostname: web\n"
}

resource "proxmox_storage_iso" "installer" {
  url      = "http://198.19.255.2:8000/installer.iso"
  filename = "installer.iso"
  storage  = "local"
  pve_node = "pve"
}

resource "proxmox_template" "debian" {
  name    = "debian"
  image   = "debian.qcow2"
  storage = "local-lvm"
  agent   = true
  ciuser  = "debian"
}
