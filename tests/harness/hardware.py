"""This module installs fake GPUs, kernels, loaded drivers and firmware into the upper overlay directory of a host."""

import shutil
from collections.abc import Sequence
from pathlib import Path

FILES_DIRECTORY = Path(__file__).parent / "files"
_PCI_CLASS_3D_CONTROLLER = "030200"
_NVSWITCH_DEVICE = ("10de:1af1", "068000")
_SECURE_BOOT_EFI_VARIABLE = "SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"


def install_fake_pci_devices(upper_directory: Path, gpus: Sequence[str], has_nvswitch: bool) -> None:
    """Replace the host's PCI devices with `gpus`, and an NVSwitch if `has_nvswitch`."""
    bus_directory = upper_directory / "usr/lib/lab/pci"
    bus_directory.mkdir(parents=True)
    devices = [*((gpu, _PCI_CLASS_3D_CONTROLLER) for gpu in gpus), *([_NVSWITCH_DEVICE] if has_nvswitch else [])]
    for bus_number, (pci_id, pci_class) in enumerate(devices, start=1):
        slot_directory = bus_directory / f"0000:{bus_number:02x}:00.0"
        slot_directory.mkdir()
        vendor, device = pci_id.split(":")
        for name, value in {"vendor": vendor, "device": device, "class": pci_class}.items():
            (slot_directory / name).write_text(f"0x{value}\n")
    shutil.copy(FILES_DIRECTORY / "hardware.sh", upper_directory / "usr/lib/lab")
    wants_directory = upper_directory / "etc/systemd/system/sysinit.target.wants"
    wants_directory.mkdir(parents=True)
    shutil.copy(FILES_DIRECTORY / "lab-hardware.service", wants_directory.parent)
    (wants_directory / "lab-hardware.service").symlink_to("../lab-hardware.service")


def install_fake_driver(upper_directory: Path) -> None:
    """Make the installed driver appear loaded after each boot. files/nvidia.py documents the fake GPUs."""
    for name in ("driver.sh", "nvidia.py"):
        shutil.copy(FILES_DIRECTORY / name, upper_directory / "usr/lib/lab")
    shutil.copy(FILES_DIRECTORY / "nvidia-persistenced.service", upper_directory / "etc/systemd/system")
    (upper_directory / "etc/lab").mkdir()


def enable_fake_secure_boot(upper_directory: Path) -> None:
    """Write the EFI variable that reports Secure Boot as enabled."""
    efivars_directory = upper_directory / "usr/lib/lab/firmware/efi/efivars"
    efivars_directory.mkdir(parents=True)
    # The file holds four bytes of attributes, then the value.
    (efivars_directory / _SECURE_BOOT_EFI_VARIABLE).write_bytes(bytes([6, 0, 0, 0, 1]))


def install_fake_kernel(upper_directory: Path, rootfs: Path, release: str) -> None:
    """Make the uname program and /proc/sys/kernel/osrelease report `release`.

    The uname system call still returns the real release.
    """
    (upper_directory / "usr/lib/lab/osrelease").write_text(release + "\n")
    shutil.copy(rootfs / "usr/bin/uname", upper_directory / "usr/lib/lab/uname")
    (upper_directory / "usr/bin").mkdir()
    shutil.copy(FILES_DIRECTORY / "uname.sh", upper_directory / "usr/bin/uname")
    (upper_directory / "usr/bin/uname").chmod(0o755)
    modules_directory = upper_directory / "usr/lib/modules" / release
    modules_directory.mkdir(parents=True)
    for index_name in ("modules.dep", "modules.order", "modules.builtin", "modules.builtin.modinfo"):
        (modules_directory / index_name).touch()  # DKMS runs depmod only if these files exist
