#!/bin/sh
# Starts pvelink as a provider. Lock files hold this file's checksum, so it never changes.
here=${0%/*}
export PVELINK_PROVIDER_VERSION="${0##*_v}"
for root in terraform.d "$here/../../../../../.."; do
    program=$root/pvelink/${here##*/}/pvelink
    [ -x "$program" ] && exec "$program" "$@"
done
command -v pvelink >/dev/null && exec pvelink "$@"
echo "pvelink has been moved or removed; run: pvelink provider install"
exit 1
