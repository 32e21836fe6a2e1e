#!/bin/sh
# cloud_image.sh FILE: builds a Debian cloud image that boots by BIOS. Run it as root.
#
# It has cloud-init with the NoCloud source alone, no user, no host key and no guest agent. No disk
# is mounted and no loop device is used, so this works in a container.
set -eu

image=$1
work=$(mktemp -d "$image.XXXXXX")
trap 'rm -rf --one-file-system "$work"' EXIT
root=$work/root

# The lab cannot reach a Debian mirror, so the image has its own, with only the guest agent.
cat >"$work/mirror" <<'END'
set -eu
mkdir -p /srv/mirror/partial
cd /srv/mirror
apt-get install --yes --download-only --no-install-recommends \
    -o Dir::Cache::archives=/srv/mirror qemu-guest-agent
number=0
for deb in *.deb; do
    # apt would decode the %3a in a name such as qemu-guest-agent_1%3a7.2.
    number=$((number + 1))
    mv "$deb" $number.deb
    dpkg-deb --field $number.deb
    printf 'Filename: ./%s\nSize: %s\nSHA256: %s\n\n' $number.deb \
        "$(stat -c %s $number.deb)" "$(sha256sum <$number.deb | cut -c-64)"
done >Packages
END

mmdebstrap --mode=root --variant=minbase \
    --include=linux-image-cloud-amd64,systemd-sysv,udev,cloud-init,ifupdown,isc-dhcp-client \
    --include=openssh-server,sudo \
    --customize-hook="chroot \"\$1\" sh <'$work/mirror'" \
    bookworm "$root"

rm -f "$root"/etc/ssh/ssh_host_* "$root"/etc/apt/sources.list.d/*
echo 'deb [trusted=yes] file:/srv/mirror ./' >"$root/etc/apt/sources.list"
echo 'LABEL=root / ext4 defaults 0 0' >"$root/etc/fstab"
echo localhost >"$root/etc/hostname"
: >"$root/etc/resolv.conf"
cat >"$root/etc/cloud/cloud.cfg.d/90_lab.cfg" <<'END'
datasource_list: [NoCloud]
locale: false
apt: {preserve_sources_list: true}
END
# Without KVM and on a loaded machine, a boot takes longer than systemd's default timeouts.
printf 'DefaultTimeoutStartSec=30min\nDefaultDeviceTimeoutSec=30min\n' \
    >>"$root/etc/systemd/system.conf"

# The boot loader and the kernel on FAT from 1 MiB, and the system on ext4 from 65 MiB.
disk=$work/disk
truncate -s 1G "$disk"
printf '1MiB,64MiB,e,*\n65MiB,,L\n' | sfdisk --quiet "$disk"
dd if=/usr/lib/syslinux/mbr/mbr.bin of="$disk" conv=notrunc status=none
mformat -i "$disk@@1M" -T 131072 -H 2048 -h 64 -s 32 ::
mcopy -i "$disk@@1M" "$root"/boot/vmlinuz-* ::linux
mcopy -i "$disk@@1M" "$root"/boot/initrd.img-* ::initrd
echo 'DEFAULT linux initrd=initrd root=LABEL=root rw console=ttyS0 no_timer_check quiet' |
    mcopy -i "$disk@@1M" - ::syslinux.cfg
syslinux --install --offset $((1 << 20)) "$disk"
mkfs.ext4 -q -F -L root -d "$root" -E offset=$((65 << 20)) "$disk" 959M

qemu-img convert -O qcow2 "$disk" "$work/image"
mv "$work/image" "$image"
