"""Adds PCI devices, processes and a recorded H100 to a FakeHost.

data/h100 is from a real H100 with MIG disabled and driver 580.178.04. It has nvidia-smi's output by its arguments, that
of `nvidia-smi -q -x` with and without a process on the GPU, /proc/driver/nvidia/version, and the driver's lines in
dmesg. The serial numbers, the UUID and the account that built the driver are blanked.
"""

import json
import os
import re
import subprocess

from tests.unit.builders import DATA

H100_RECORDING = {path.name: path.read_text() for path in (DATA / "h100").iterdir()}
H100_UUID = "GPU-00000000-0000-0000-0000-000000000000"


def add_pci_device(host, address, pci_id="10de:2330", pci_class="030200", driver=""):
    directory = f"/sys/bus/pci/devices/{address}"
    attributes = dict(zip(("vendor", "device", "class"), (*pci_id.split(":"), pci_class), strict=True))
    host.write_files({f"{directory}/{name}": f"0x{value}\n" for name, value in attributes.items()})
    if driver:
        os.symlink(f"../../../bus/pci/drivers/{driver}", f"{directory}/driver")


def add_executable(host, path):
    host.write_files({path: ""})
    os.chmod(path, 0o755)


def add_installed_driver(host, kernel, version, module_name="nvidia", module_license="Dual MIT/GPL"):
    add_executable(host, "/usr/sbin/modinfo")
    host.write_files({f"/lib/modules/{kernel}/modules.dep": f"updates/dkms/{module_name}.ko.xz: kernel/drm.ko.xz\n"})
    host.add_command(
        f"/usr/sbin/modinfo /lib/modules/{re.escape(kernel)}/updates/dkms/{module_name}.ko.xz$",
        f"version:        {version}\nlicense:        {module_license}\nsrcversion:     0123456789ABCDEF\n",
    )


def add_process(host, pid, name, *, uid=0, arguments=(), open_files=(), container_pid=""):
    namespace_pids = f"{pid}\t{container_pid}".strip()
    host.write_files(
        {
            f"/proc/{pid}/comm": f"{name}\n",
            f"/proc/{pid}/status": f"Name:\t{name}\nUid:\t{uid}\t{uid}\t{uid}\t{uid}\nNSpid:\t{namespace_pids}\n",
            f"/proc/{pid}/cmdline": "".join(f"{word}\0" for word in (name, *arguments)),
            f"/proc/{pid}/environ": "",
        }
    )
    os.symlink(f"/usr/sbin/{name}", f"/proc/{pid}/exe")
    for descriptor, path in enumerate(open_files):
        host.filesystem.create_symlink(f"/proc/{pid}/fd/{descriptor}", path)


def add_recorded_h100(host):
    """Load the recorded driver. nvidia-smi succeeds without output for arguments that were not recorded."""
    host.write_files({"/proc/driver/nvidia/version": H100_RECORDING["version"]})
    host.add_command("nvidia-smi")
    for arguments, response in json.loads(H100_RECORDING["nvidia-smi.json"]).items():
        output = "".join(f"{line}\n" for line in response["lines"])
        host.add_command(f"nvidia-smi {re.escape(arguments)}$", output, status=response["status"])


def add_hanging_command(host, pattern):
    """Make the commands that match `pattern` time out at once, and survive SIGKILL."""

    def raise_timeout(argv, stdin):
        raise subprocess.TimeoutExpired(argv, 0)

    os.killpg = lambda pid, signal_number: None  # FakeHost restores the attribute
    host.add_command(pattern, raise_timeout)
