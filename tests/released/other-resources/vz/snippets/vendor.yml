#cloud-config
packages: [htop]
