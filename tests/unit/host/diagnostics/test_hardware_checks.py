"""The checks of disks, the PCI bus, the driver and pending reboots."""

import os

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._diagnostics import disks, hardware
from tests.unit.host.facts.fake_hardware import add_hanging_command, add_installed_driver, add_pci_device

DF_HEADER = "Type 1B-blocks Avail Inodes IFree Mounted on\n"


@pytest.mark.parametrize(
    ("row", "expected_state"),
    [
        ("ext4 100000000000 50000000000 1000000 900000 /", None),
        ("ext4 100000000000 3000000000 1000000 900000 /", "warning"),
        ("ext4 100000000000 1000000 1000000 900000 /my disk", "failed"),
        ("ext4 100000000000 50000000000 1000000 0 /", "failed"),
        ("lustre 9000000000000000 90000000000000 - - /scratch", None),
        ("btrfs 100000000000 50000000000 0 0 /", None),
        ("squashfs 1000000 0 10 0 /sw", None),
    ],
)
def test_evaluate_disk_usage_applies_thresholds(row, expected_state):
    assert getattr(disks.evaluate_disk_usage(row), "state", None) == expected_state


def test_check_disks_reports_each_file_system_once(gpu_host, fake_host):
    gpu_host.assert_checks(disks.check_disks, [("unchecked", "df failed")])
    fake_host.add_command("df", f"{DF_HEADER}ext4 100000000000 50000000000 1000 900 /\n")
    gpu_host.assert_checks(disks.check_disks, [("passed", "free space on /.")])
    fake_host.add_command("df .* /var", f"{DF_HEADER}xfs 100000000000 0 1000 900 /var\n")
    add_hanging_command(fake_host, "df .* /shared")
    expected = [("failed", "/shared/sw does not respond"), ("failed", "/var is full: 0.0 of 100.0 GB")]
    gpu_host.assert_checks(disks.check_disks, expected, prefix="/shared/sw")


@pytest.mark.parametrize(
    ("driver", "config_space", "expected_gpu_count", "expected"),
    [
        ("nvidia", b"\xde\x10" + bytes(62), 3, ("passed", "has 3 GPU(s).")),
        ("vfio-pci", b"", 3, ("passed", "3 GPU(s), 1 of them passed through")),
        ("nvidia", b"", 4, ("failed", "has 3 of this host's 4 GPUs")),
        ("nouveau", b"", 3, ("failed", "nouveau has the GPU at 0000:03:00.0")),
        ("nvidia", b"\xff" * 64, 3, ("failed", "0000:03:00.0 has fallen off the bus")),
    ],
)
def test_check_bus_inspects_each_gpu(gpu_host, fake_host, driver, config_space, expected_gpu_count, expected):
    add_pci_device(fake_host, "0000:03:00.0", driver=driver)
    fake_host.write_files({"/sys/bus/pci/devices/0000:03:00.0/config": config_space})
    gpu_host.assert_checks(hardware.check_bus, [expected], expected_gpu_count=expected_gpu_count)


def test_check_driver_passes_with_inforom_warning(gpu_host, fake_host):
    document = "<nvidia_smi_log><gpu/><gpu/></nvidia_smi_log>"
    fake_host.add_command(
        "nvidia-smi", document, stderr="WARNING: infoROM is corrupted at gpu 0000:01:00.0\n", status=14
    )
    expected = [("passed", "Driver 580.178.04 is loaded"), ("warning", "0000:01:00.0 has a corrupt infoROM")]
    gpu_host.assert_checks(hardware.check_driver, expected)


@pytest.mark.parametrize(
    ("output", "status", "expected_message"),
    [
        ("", 127, "there is no nvidia-smi"),
        ("Failed to initialize NVML: Unknown Error\n", 255, "nvidia-smi fails: Failed to initialize NVML"),
        ("<nvidia_smi_log><gpu/></nvidia_smi_log>", 0, "sees 1 of 2 GPUs"),
        (
            "<nvidia_smi_log><gpu/><gpu><gpu_recovery_action>Reboot</gpu_recovery_action></gpu></nvidia_smi_log>",
            0,
            "recovery of GPU 1: Reboot",
        ),
    ],
)
def test_check_driver_explains_nvidia_smi_failure(gpu_host, fake_host, output, status, expected_message):
    fake_host.add_command("nvidia-smi", output, status=status)
    gpu_host.assert_checks(hardware.check_driver, [("failed", expected_message)])


def test_check_driver_explains_unloaded_driver_without_running_nvidia_smi(gpu_host, fake_host):
    os.remove("/proc/driver/nvidia/version")
    gpu_host.assert_checks(hardware.check_driver, [("failed", "580.178.04 is installed, but not loaded")])
    os.remove(f"/lib/modules/{gpu_host.kernel}/modules.dep")
    gpu_host.assert_checks(hardware.check_driver, [("failed", "No driver is installed")])
    fake_host.add_command("dpkg-query", "nvidia-kernel-dkms 580.178.04-1 installed\n")
    gpu_host.assert_checks(hardware.check_driver, [("failed", f"kernel {gpu_host.kernel} has no module")])
    assert not any(command.startswith("nvidia-smi") for command in fake_host.commands)


def test_upgraded_driver_fails_driver_check_and_requires_reboot(gpu_host, fake_host):
    add_installed_driver(fake_host, gpu_host.kernel, "595.45.04")
    gpu_host.assert_checks(hardware.check_driver, [("failed", "595.45.04")])
    gpu_host.assert_checks(hardware.check_reboot, [("warning", "595.45.04")])


@pytest.mark.parametrize(
    ("paths", "elements", "expected_reasons"),
    [
        ([], "", []),
        (["/run/reboot-required"], "", ["updated packages"]),
        (
            ["/run/reboot-required", "/boot/vmlinuz-6.12.100", "/lib/modules/6.12.100/modules.dep"],
            "",
            ["kernel 6.12.100"],
        ),
        (
            [],
            "<mig_mode><current_mig>Disabled</current_mig><pending_mig>Enabled</pending_mig></mig_mode>",
            ["MIG mode"],
        ),
        ([], "<retired_pages><pending_retirement>Yes</pending_retirement></retired_pages>", ["repair of memory"]),
    ],
)
def test_check_reboot_lists_reasons(gpu_host, fake_host, paths, elements, expected_reasons):
    fake_host.write_files(dict.fromkeys(paths, ""))
    gpu_host.set_gpus(elements, "")
    gpu_host.assert_checks(hardware.check_reboot, [("warning", reason) for reason in expected_reasons])
