#!/bin/busybox sh
# shellcheck shell=sh
# The VM's first process. The kernel passes it the command to run.
set -eu
export PATH=/usr/local/bin:/usr/bin:/usr/sbin:/busybox HOME=/root

# Containers need pivot_root, which the kernel refuses on the initramfs but allows on a bind mount.
if [ ! -d /busybox ]; then
    /bin/busybox mkdir /busybox
    /bin/busybox --install -s /busybox
    mount --bind / /tmp
    cd /tmp
    mount --move . /
    exec chroot . /init "$@"
fi

mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mkdir /dev/pts
mount -t devpts -o ptmxmode=666 devpts /dev/pts

# The first serial port is the console, and the second carries the command's output.
stty -F /dev/ttyS1 raw -echo
# Given a bare name, this shell would prefer a busybox applet to a program of the image.
program=$(which "$1") || program=$1
shift
status=0
"$program" "$@" </dev/null >/dev/ttyS1 2>&1 || status=$?
echo "exit status $status"
# Setting a port's mode waits until its output has been sent.
stty -F /dev/ttyS1 raw
stty -F /dev/ttyS0 raw
reboot -f
