# This file is maintained automatically by "tofu init".
# Manual edits may be lost in future updates.

provider "registry.opentofu.org/pvelink/proxmox" {
  version     = "2.9.14"
  constraints = "2.9.14"
  hashes = [
    "h1:+ykdThMf9QZrgQYGAPYZNehGrsaAQY7+DyCFFMiQnoA=",
  ]
}
