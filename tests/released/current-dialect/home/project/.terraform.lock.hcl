# This file is maintained automatically by "terraform init".
# Manual edits may be lost in future updates.

provider "registry.terraform.io/pvelink/proxmox" {
  version = "3.0.2"
  hashes = [
    "h1:qJ0TqxAVVsSmWj4OvDAUG7B66+s5Df58JttP4TAUraw=",
  ]
}
