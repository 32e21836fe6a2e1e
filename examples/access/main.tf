# From nothing but root's password to a token, a restricted SSH key and the guests' addresses.
#
#   export PM_API_URL=https://pve:8006 PVELINK_FINGERPRINT=...  # from `pvenode cert info`
#   read -rs PM_PASS && export PM_PASS
#   terraform init && terraform apply
#
# The state then holds the token's secret and the private key.

provider "proxmox" {
  pm_user = "root@pam"
}

resource "proxmox_pool" "ci" {
  poolid = "ci"
}

resource "proxmox_role" "watcher" {
  role_id    = "Watcher"
  privileges = ["VM.Audit", "Pool.Audit"]
}

resource "proxmox_user" "ci" {
  user_id = "ci@pve"
  comment = "Reads the guests for CI"
}

resource "proxmox_user_token" "ci" {
  user_id    = proxmox_user.ci.id
  token_name = "terraform"
}

# A token has only what is granted both to it and to its user.
resource "proxmox_acl" "user" {
  path    = "/"
  role_id = proxmox_role.watcher.id
  user_id = proxmox_user.ci.id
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

data "proxmox_addresses" "all" {
  ssh          = proxmox_node_key.ci.ssh
  ssh_key      = proxmox_node_key.ci.private_key
  ssh_host_key = proxmox_node_key.ci.host_key
}

output "addresses" {
  value = data.proxmox_addresses.all.addresses
}

# With PM_API_URL and a way to trust its certificate, all that pvelink needs on another machine.
output "variables" {
  sensitive = true
  value = {
    PM_API_TOKEN_ID      = proxmox_user_token.ci.id
    PM_API_TOKEN_SECRET  = proxmox_user_token.ci.secret
    PVELINK_SSH          = proxmox_node_key.ci.ssh
    PVELINK_SSH_KEY      = proxmox_node_key.ci.private_key
    PVELINK_SSH_HOST_KEY = proxmox_node_key.ci.host_key
  }
}
