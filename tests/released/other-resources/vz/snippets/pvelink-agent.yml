#cloud-config
packages:
  - qemu-guest-agent
runcmd:
  - [systemctl, start, --no-block, qemu-guest-agent]
