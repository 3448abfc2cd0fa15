"""This module records a lab's resources before they are created, so that they can be removed after any crash.

A lab consists of one directory, one bridge and one cgroup. Every process joins the cgroup before it does anything else,
so the kernel tracks the PIDs, including descendants, and a reused PID is never listed. Every mount is created in the
private namespace of such a process and is released when that process exits.
"""

import contextlib
import fcntl
import json
import os
import secrets
import shutil
import signal
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

from tests.harness import network
from tests.harness.commands import HarnessError, run_command, wait_until
from tests.harness.spec import validate_name

LAB_HOME = Path(os.environ.get("GPUFLEET_LAB_HOME", "/var/lib/gpufleet-lab")).absolute()
LABS_DIRECTORY = LAB_HOME / "labs"
_JOIN_CGROUP_SCRIPT = 'echo $$ > "$0/cgroup.procs" && exec "$@"'


@contextlib.contextmanager
def acquire_lock(name: str) -> Iterator[None]:
    """Hold the lock `name` against other processes and threads. The kernel releases it if its holder dies."""
    LAB_HOME.mkdir(mode=0o700, parents=True, exist_ok=True)
    (LAB_HOME / "locks").mkdir(exist_ok=True)
    with (LAB_HOME / "locks" / name).open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def find_cgroup_root() -> Path | None:
    """Return the mount point of the cgroup v2 hierarchy, or None if there is none."""
    candidates = (Path("/sys/fs/cgroup"), Path("/sys/fs/cgroup/unified"))
    return next((path for path in candidates if (path / "cgroup.controllers").exists()), None)


def _get_process_identity(pid: int) -> str | None:
    """Return "PID@START_TIME" for `pid`, which no later process shares, or None if the process has exited."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return None
    return None if fields[0] == "Z" else f"{pid}@{fields[19]}"


@dataclass(frozen=True)
class LabState:
    """A LabState is the persistent record of one lab's resources and owner process."""

    name: str
    bridge: str
    cgroup: str
    owner: str | None  # the process that must remove the lab; None for a detached lab

    @classmethod
    def reserve_name(cls, name: str) -> Self:
        """Create the state of a new lab called `name`, after removing any previous lab of that name."""
        validate_name(name, "lab")
        with acquire_lock("ledgers"):
            previous = cls.load(name)
            if previous and previous.is_owner_alive:
                raise HarnessError(f"The lab {name} is in use by process {previous.owner}. Choose another name.")
            _remove_lab_resources(name)
            bridge = f"gl{secrets.token_hex(3)}"
            lab_state = cls(
                name, bridge, f"{find_cgroup_root()}/gpufleet-lab-{bridge}", _get_process_identity(os.getpid())
            )
            lab_state.directory.mkdir(parents=True)
            lab_state._write_state_file()
        (lab_state.directory / "logs").mkdir()
        return lab_state

    @classmethod
    def load(cls, name: str) -> Self | None:
        """Return the stored state of the lab `name`, or None if there is none."""
        try:
            return cls(**json.loads((LABS_DIRECTORY / name / "ledger.json").read_text()))
        except FileNotFoundError:
            return None

    @property
    def directory(self) -> Path:
        return LABS_DIRECTORY / self.name

    @property
    def is_owner_alive(self) -> bool:
        return self.owner is not None and _get_process_identity(int(self.owner.partition("@")[0])) == self.owner

    @property
    def is_orphaned(self) -> bool:
        return not (self.is_owner_alive if self.owner else self.list_pids())

    def clear_owner(self) -> None:
        """Detach the lab from its owner process, so that it may outlive that process."""
        replace(self, owner=None)._write_state_file()

    def list_pids(self) -> list[int]:
        """Return the PIDs of all processes in the lab's cgroup."""
        pids: list[int] = []
        for cgroup_path, _, _ in os.walk(self.cgroup):
            with contextlib.suppress(OSError):  # a host's systemd removes cgroups concurrently
                pids += map(int, Path(cgroup_path, "cgroup.procs").read_text().split())
        return [pid for pid in pids if pid > 0]

    def run_command(self, *argv: str | Path) -> str:
        """Run `argv` in the lab's cgroup and a private mount namespace, so that neither can outlive the lab."""
        return run_command(*self._prepare_cgroup_wrapper("commands"), "unshare", "--mount", *argv)

    def start_daemon(self, service: str, *argv: str | Path) -> Path:
        """Start `argv` as the daemon `service` in the lab's cgroup, and return the path of its log."""
        log_path = self.directory / "logs" / f"{service}.log"
        with log_path.open("ab") as output:
            command = [*self._prepare_cgroup_wrapper(service), "setsid", "--fork", *argv]
            subprocess.run(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, cwd="/", check=True)
        return log_path

    def _prepare_cgroup_wrapper(self, service: str) -> list[str | Path]:
        cgroup_path = Path(self.cgroup, service)
        cgroup_path.mkdir(parents=True, exist_ok=True)
        return ["sh", "-c", _JOIN_CGROUP_SCRIPT, cgroup_path]

    def _write_state_file(self) -> None:
        temporary_path = self.directory / "ledger.draft"
        temporary_path.write_text(json.dumps(asdict(self)))
        temporary_path.replace(self.directory / "ledger.json")


def list_lab_names() -> list[str]:
    """Return the sorted names of all labs on this machine."""
    return sorted(path.name for path in LABS_DIRECTORY.glob("*"))


def remove_lab(name: str) -> bool:
    """Remove the lab `name`, also if it is incomplete, and return whether it existed."""
    validate_name(name, "lab")
    with acquire_lock("ledgers"):
        return _remove_lab_resources(name)


def clean_labs(selected_names: Sequence[str] = (), *, include_running: bool = False) -> list[str]:
    """Remove the orphaned labs and return their names.

    A non-empty `selected_names` limits the search, and `include_running` also removes running labs.
    """
    removed_names = []
    with acquire_lock("ledgers"):
        for name in list_lab_names():
            lab_state = LabState.load(name)
            if (not selected_names or name in selected_names) and (
                include_running or lab_state is None or lab_state.is_orphaned
            ):
                _remove_lab_resources(name)
                removed_names.append(name)
    return removed_names


def _remove_lab_resources(name: str) -> bool:
    directory = LABS_DIRECTORY / name
    if not directory.exists():
        return False
    if lab_state := LabState.load(name):
        wait_until(lambda: _kill_cgroup_processes(lab_state), f"the processes of {name} to end")
        network.remove_bridge(lab_state.bridge)
    shutil.rmtree(directory)
    return True


def _kill_cgroup_processes(lab_state: LabState) -> bool:
    """Kill the processes in the cgroup of `lab_state` and return whether the cgroup could be removed."""
    for pid in lab_state.list_pids():
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    for cgroup_path, _, _ in os.walk(lab_state.cgroup, topdown=False):
        with contextlib.suppress(OSError):  # EBUSY until its last process has exited
            os.rmdir(cgroup_path)
    return not os.path.exists(lab_state.cgroup)
