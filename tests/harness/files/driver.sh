#!/bin/sh
# This runs in the host at each boot. If a driver is installed for the kernel, it makes that driver appear loaded.
set -eu
programs="nvidia-smi nvidia-modprobe nvidia-ctk"
for program in $programs; do
    rm -f "/usr/local/bin/$program"
done
banner=$(/usr/lib/lab/nvidia.py) || exit 0
mount -t tmpfs -o mode=755 tmpfs /proc/driver
mkdir /proc/driver/nvidia
echo "$banner" > /proc/driver/nvidia/version
for program in $programs; do
    ln -s /usr/lib/lab/nvidia.py "/usr/local/bin/$program"
done
nvidia-modprobe -c=0
mkdir /proc/driver/nvidia-caps
for gpu in $(seq 0 7); do
    for instance in $(seq 0 14); do
        minor=$((3 + 135 * gpu + 9 * instance))
        printf 'gpu%d/gi%d/access %d\ngpu%d/gi%d/ci0/access %d\n' "$gpu" "$instance" $minor "$gpu" "$instance" $((minor + 1))
    done
done > /proc/driver/nvidia-caps/mig-minors
