#!/bin/sh
# Run one host in a private mount namespace: boot.sh HOST_DIRECTORY ROOTFS CGROUP_ROOT NSPAWN_OPTION...
set -eu
cd "$1"
mount -t overlay overlay -o "lowerdir=$2,upperdir=upper,workdir=work" root
# nspawn would otherwise leave locks in /run, and cgroups in every visible cgroup v1 hierarchy.
mount -t tmpfs tmpfs /run
mount --bind "$3" /sys/fs/cgroup
shift 3

group=/sys/fs/cgroup$(sed -n 's/^0:://p' /proc/self/cgroup)
boots=0
status=133 # nspawn's exit status when the host requests a reboot
while [ $status = 133 ]; do
    boots=$((boots + 1))
    mkdir "$group/boot$boots"
    echo $$ > "$group/boot$boots/cgroup.procs"
    status=0
    env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin SYSTEMD_NSPAWN_UNIFIED_HIERARCHY=1 SYSTEMD_SECCOMP=0 \
        systemd-nspawn --boot --directory=root --register=no --keep-unit --settings=no --console=passive \
        --resolv-conf=off --timezone=off --link-journal=no "$@" || status=$?
done
