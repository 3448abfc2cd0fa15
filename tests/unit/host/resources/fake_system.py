"""Extends FakeHost with a clock, systemd, processes, GPUs in sysfs, and commands whose exit status varies."""

import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

KERNEL = "6.1.0-9-amd64"


class CommandError(Exception):
    """A command handler raises it to exit with `status`."""

    def __init__(self, output, status=1):
        super().__init__(output)
        self.output, self.status = output, status


@contextmanager
def open_fake_system(fake_host):
    """Yield a FakeSystem whose patches are undone before those of `fake_host`, which they wrap."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        yield FakeSystem(fake_host, monkeypatch)


class FakeSystem:
    """A Debian 12 host named node1 with one CPU. `time.sleep` only advances `elapsed_seconds`."""

    def __init__(self, fake_host, monkeypatch):
        self.host, self.monkeypatch = fake_host, monkeypatch
        self.elapsed_seconds = 0.0
        self.enabled_units, self.active_units = set(), set()
        self.can_start_unit = lambda unit: True
        self._start_fake_process, self._last_process = subprocess.Popen, None
        monkeypatch.setattr(subprocess, "Popen", self._start_process)
        monkeypatch.setattr(time, "sleep", self._advance_clock)
        monkeypatch.setattr(time, "monotonic", lambda: self.elapsed_seconds)
        monkeypatch.setattr(socket, "gethostname", lambda: "node1")
        monkeypatch.setattr(socket, "getfqdn", lambda: "node1.example.org")
        monkeypatch.setattr(socket, "create_connection", _refuse_connection)
        self.add_handler("systemctl", self._run_systemctl)
        self.set_operating_system("debian", "12")
        fake_host.write_files({"/proc/sys/kernel/osrelease": f"{KERNEL}\n", "/sys/devices/system/cpu/online": "0\n"})

    def add_handler(self, pattern, handler):
        """Answer the commands that match `pattern` with `handler(argv)`, which returns the output or raises."""

        def run_handler(argv, _stdin):
            try:
                return handler(argv)
            except CommandError as error:
                self._last_process.returncode = error.status
                return error.output

        self.host.add_command(pattern, run_handler)

    def list_commands(self, substring):
        """Return the command lines that contain `substring`, in order."""
        return [command for command in self.host.commands if substring in command]

    def add_executable(self, path):
        self.host.write_files({path: ""})
        Path(path).chmod(0o755)

    def add_process(self, pid, executable, *arguments, environment=(), open_files=()):
        """Create the /proc directory of a process that root runs."""
        directory = Path(f"/proc/{pid}")
        self.host.write_files(
            {
                directory / "comm": f"{Path(executable).name}\n",
                directory / "status": f"Name:\t{Path(executable).name}\nUid:\t0\t0\t0\t0\nNSpid:\t{pid}\n",
                directory / "cmdline": "".join(f"{argument}\0" for argument in (executable, *arguments)),
                directory / "environ": "".join(f"{assignment}\0" for assignment in environment),
            }
        )
        (directory / "exe").symlink_to(executable)
        (directory / "fd").mkdir()
        for descriptor, path in enumerate(open_files, 3):
            (directory / f"fd/{descriptor}").symlink_to(path)

    def add_pci_gpu(self, index, bound_driver=""):
        """Create the sysfs directory of an A100, and return its path."""
        directory = Path(f"/sys/bus/pci/devices/0000:0{index + 1}:00.0")
        attributes = {"vendor": "0x10de", "device": "0x20b0", "class": "0x030200"}
        self.host.write_files({directory / name: f"{value}\n" for name, value in attributes.items()})
        if bound_driver:
            (directory / "driver").symlink_to(f"../../../bus/pci/drivers/{bound_driver}")
        return directory

    def load_driver(self, version):
        """Make the open kernel module of `version` appear to be loaded."""
        banner = f"NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  {version}  Release Build  (user@host)\n"
        self.host.write_files({"/proc/driver/nvidia/version": banner})

    def set_operating_system(self, name, version):
        self.host.write_files({"/etc/os-release": f'ID={name}\nVERSION_ID="{version}"\n'})

    def _start_process(self, argv, **options):
        self._last_process = self._start_fake_process(argv, **options)
        return self._last_process

    def _advance_clock(self, seconds):
        self.elapsed_seconds += seconds

    def _run_systemctl(self, argv):
        unit, is_immediate = argv[-1], "--now" in argv
        match argv[1]:
            case "is-active":
                return _report_unit_state(unit in self.active_units, "active", "inactive")
            case "is-enabled":
                return _report_unit_state(unit in self.enabled_units, "enabled", "disabled")
            case "is-failed":
                return _report_unit_state(False, "failed", "inactive")
            case "enable":
                self.enabled_units.add(unit)
            case "disable":
                self.enabled_units.discard(unit)
        if is_immediate or argv[1] == "restart":
            self.active_units.discard(unit)
            if argv[1] != "disable" and self.can_start_unit(unit):
                self.active_units.add(unit)
        return ""


def _report_unit_state(is_true, true_state, false_state):
    if not is_true:
        raise CommandError(f"{false_state}\n")
    return f"{true_state}\n"


def _refuse_connection(address, timeout):
    raise ConnectionRefusedError(address)
