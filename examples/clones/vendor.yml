#cloud-config
# Vendor data adds to the user, the keys and the host name that Proxmox gives a VM.
timezone: Etc/UTC
packages:
  - python3 # for Ansible
