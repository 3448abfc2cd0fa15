#!/bin/sh
# This runs in the host at each boot. /dev and these mounts are private to the host.
set -eu
[ -e /dev/fuse ] || mknod /dev/fuse c 10 229
chmod 666 /dev/fuse /dev/net/tun
mount --bind -o ro /usr/lib/lab/pci /sys/bus/pci/devices
if [ -e /usr/lib/lab/osrelease ]; then
    mount --bind -o ro /usr/lib/lab/osrelease /proc/sys/kernel/osrelease
fi
if [ -e /usr/lib/lab/firmware ]; then
    mount -o remount,bind,rw /sys # nspawn's tmpfs, which has no directory /sys/firmware
    mkdir -p /sys/firmware
    mount -o remount,bind,ro /sys
    mount --bind -o ro /usr/lib/lab/firmware /sys/firmware
fi
if [ -e /usr/lib/lab/driver.sh ]; then
    sh /usr/lib/lab/driver.sh
fi
