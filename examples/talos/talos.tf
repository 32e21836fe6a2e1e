# Configures each VM at the address that it has now. It then moves to a static one, which the next
# refresh follows without changing a VM.

terraform {
  required_providers {
    proxmox = { source = "pvelink/proxmox" }
    talos   = { source = "siderolabs/talos", version = "~> 0.11" }
  }
}

variable "subnet" { description = "The network of vmbr0, such as 192.0.2.0/24. Its first host is the gateway." }
variable "first_host" {
  description = "The first of nine host numbers outside the DHCP range."
  default     = 20
}

locals {
  static         = { for name, machine in local.machines : name => cidrhost(var.subnet, var.first_host + machine.number) }
  control_planes = [for name, machine in local.machines : local.static[name] if machine.type == "controlplane"]
}

resource "talos_machine_secrets" "this" {
  talos_version = "v1.11"
}

data "talos_machine_configuration" "this" {
  for_each         = toset(["controlplane", "worker"])
  cluster_name     = "talos"
  cluster_endpoint = "https://${local.control_planes[0]}:6443"
  machine_type     = each.key
  machine_secrets  = talos_machine_secrets.this.machine_secrets
  talos_version    = talos_machine_secrets.this.talos_version
}

resource "talos_machine_configuration_apply" "this" {
  for_each                    = local.machines
  node                        = proxmox_vm_qemu.talos[each.key].default_ipv4_address
  client_configuration        = talos_machine_secrets.this.client_configuration
  machine_configuration_input = data.talos_machine_configuration.this[each.value.type].machine_configuration

  config_patches = [yamlencode({
    machine = {
      install = { disk = "/dev/sda" }
      network = {
        hostname = each.key
        interfaces = [{
          deviceSelector = { physical = true }
          addresses      = ["${local.static[each.key]}/${split("/", var.subnet)[1]}"]
          routes         = [{ network = "0.0.0.0/0", gateway = cidrhost(var.subnet, 1) }]
        }]
      }
    }
  })]
}

resource "talos_machine_bootstrap" "this" {
  depends_on           = [talos_machine_configuration_apply.this]
  node                 = local.control_planes[0]
  client_configuration = talos_machine_secrets.this.client_configuration
}

resource "talos_cluster_kubeconfig" "this" {
  node                 = talos_machine_bootstrap.this.node
  client_configuration = talos_machine_secrets.this.client_configuration
}

output "kubeconfig" {
  value     = talos_cluster_kubeconfig.this.kubeconfig_raw
  sensitive = true
}
