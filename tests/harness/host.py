"""A test host is an overlay on a cached Debian root file system, booted by systemd-nspawn."""

import os
import shutil
import uuid
from collections.abc import Mapping
from pathlib import Path

from tests.harness import debian, hardware, ssh
from tests.harness.lab_state import LabState, find_cgroup_root
from tests.harness.spec import CODENAMES, HostSpec

_ADMIN_ID = 1000
_MMDEBSTRAP_OPTIONS = (
    "--variant=minbase",
    "--include=systemd,systemd-sysv,libpam-systemd,dbus,openssh-server,python3,sudo,iproute2,ca-certificates",
)
# The masked units would act on the kernel, which the host shares with the local machine.
_CUSTOMIZE_SCRIPT = f"""
rm etc/ssh/ssh_host_*
rm -f var/lib/dbus/machine-id
chroot . useradd --uid {_ADMIN_ID} --user-group --no-create-home --shell /bin/bash admin
echo 'admin ALL=(ALL:ALL) NOPASSWD: ALL' > etc/sudoers.d/admin
chmod 440 etc/sudoers.d/admin
chroot . systemctl enable systemd-networkd.service
chroot . systemctl mask systemd-binfmt.service proc-sys-fs-binfmt_misc.automount proc-sys-fs-binfmt_misc.mount \\
    systemd-modules-load.service systemd-pstore.service fstrim.timer e2scrub_all.timer e2scrub_reap.service \\
    systemd-networkd-wait-online.service apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer
"""
# Docker's containers and slurmd need these in addition to nspawn's defaults. The capabilities for the clock, kernel
# modules and raw I/O are not granted.
_CAPABILITIES = "CAP_NET_ADMIN,CAP_IPC_LOCK,CAP_BPF,CAP_PERFMON"


def ensure_base_rootfs(lab_state: LabState, os_name: str) -> Path:
    """Return the cached root file system that all hosts of `os_name` share."""
    return debian.ensure_rootfs(lab_state, os_name, CODENAMES[os_name], _MMDEBSTRAP_OPTIONS, _CUSTOMIZE_SCRIPT)


def prepare_host_overlay(
    lab_state: LabState, spec: HostSpec, ip_addresses: Mapping[str, str], public_key: str, kernel_release: str | None
) -> str:
    """Write the host-specific files for `spec` into a new overlay and return the host's public SSH host key."""
    rootfs = ensure_base_rootfs(lab_state, spec.os)
    directory = lab_state.directory / "hosts" / spec.name
    upper_directory = directory / "upper"
    for subdirectory in ("upper/etc/ssh", "upper/etc/systemd/network", "work", "root", "docker", "home"):
        (directory / subdirectory).mkdir(parents=True)
    hosts_entries = "".join(f"{ip_address} {name}\n" for name, ip_address in ip_addresses.items())
    (upper_directory / "etc/hosts").write_text(f"127.0.0.1 localhost\n::1 localhost\n{hosts_entries}")
    (upper_directory / "etc/hostname").write_text(f"{spec.name}\n")
    (upper_directory / "etc/machine-id").write_text(f"{uuid.uuid4().hex}\n")
    (upper_directory / "etc/systemd/network/10-host0.network").write_text(
        f"[Match]\nName=host0\n\n[Network]\nAddress={ip_addresses[spec.name]}/24\nLinkLocalAddressing=no\n"
    )
    _write_authorized_keys(upper_directory / "root", public_key, 0)
    shutil.copytree(rootfs / "etc/skel", directory / "home/admin")
    _write_authorized_keys(directory / "home/admin", public_key, _ADMIN_ID)
    hardware.install_fake_pci_devices(upper_directory, spec.gpus, spec.nvswitch)
    if spec.live_driver:
        hardware.install_fake_driver(upper_directory)
    if spec.secure_boot:
        hardware.enable_fake_secure_boot(upper_directory)
    if kernel_release:
        hardware.install_fake_kernel(upper_directory, rootfs, kernel_release)
    return ssh.generate_ssh_key(upper_directory / "etc/ssh/ssh_host_ed25519_key")


def boot_host(lab_state: LabState, spec: HostSpec, host_index: int) -> Path:
    """Start the host `spec` and return the path of nspawn's log. files/boot.sh restarts a host that reboots."""
    directory = lab_state.directory / "hosts" / spec.name
    boot_command = (
        "sh",
        hardware.FILES_DIRECTORY / "boot.sh",
        directory,
        ensure_base_rootfs(lab_state, spec.os),
        str(find_cgroup_root()),
    )
    nspawn_options = (
        f"--machine={lab_state.bridge}-{host_index}",  # also the name of the bridge port: short and unique
        f"--hostname={spec.name}",
        f"--network-bridge={lab_state.bridge}",
        f"--capability={_CAPABILITIES}",
        # Docker's overlay mounts cannot be stacked on another overlay. Rootless Docker stores its layers in /home.
        f"--bind={directory}/docker:/var/lib/docker",
        f"--bind={directory}/home:/home",
        *_prepare_shared_mount(lab_state, spec),
    )
    return lab_state.start_daemon(f"host-{spec.name}", "unshare", "--mount", *boot_command, *nspawn_options)


def _prepare_shared_mount(lab_state: LabState, spec: HostSpec) -> list[str]:
    """Create the lab's shared directory if `spec` uses it, and return the nspawn options that mount it."""
    if not (spec.shared or spec.shared_readonly):
        return []
    (directory := lab_state.directory / "shared").mkdir(exist_ok=True)
    directory.chmod(0o1777)
    return [f"--bind{'-ro' if spec.shared_readonly else ''}={directory}:/shared"]


def _write_authorized_keys(home: Path, public_key: str, owner_id: int) -> None:
    (home / ".ssh").mkdir(mode=0o700, parents=True)
    (home / ".ssh/authorized_keys").write_text(public_key + "\n")
    home.chmod(0o700)
    for path in (home, *home.rglob("*")):
        os.chown(path, owner_id, owner_id)
