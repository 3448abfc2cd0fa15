"""The context in which a module works on a host: its prefix, its lock, and the execution of commands."""

from __future__ import annotations

import fcntl
import os
import shutil
import subprocess
import tempfile
import textwrap
import time
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from .._utils import filesystem, prefix_owner, process
from .._utils.errors import HostError
from .._utils.network import CA_BUNDLE_VARIABLES, NetworkSettings
from .._utils.process import SYSTEM_PATH
from .._utils.redaction import MASK, redact_text
from .._utils.serialization import Secret, store_as
from . import host_records
from .uploads import UploadStore

PROGRESS_FILE = "state/progress"
_TAIL_LINES = 15
_FULL_DISK_MIB = 16
_LOW_DISK_MIB = 512
# A shell holds the lock file as its stdin while the command runs, even if the module is killed. The command itself
# does not inherit it, since a daemon that it starts would hold the lock indefinitely.
_LOCK_HOLDER_COMMAND = ("/bin/sh", "-c", '"$@" </dev/null; exit $?', "gpufleet")


@dataclass(frozen=True)
class HostSettings:
    """The settings that every module takes as its option `site`."""

    prefix: str
    """The directory for software, caches and records."""
    scratch_directory: str = field(default="", metadata=store_as("scratch"))
    """The directory for temporary files. By default they are below the prefix."""
    owner: str = ""
    """The account that root switches to, for a prefix on a file system that squashes root."""
    upload_directory: str = field(default="", metadata=store_as("inbox"))
    """The directory to which the action plugin has uploaded the controller's files. Do not set it."""
    network: NetworkSettings = field(default_factory=NetworkSettings)
    """The proxy and the CA certificates for outbound connections."""
    secrets: dict[str, Secret] = field(default_factory=dict, metadata=store_as("keys"))
    """The registry secrets, by the id that the plan uses for each. By default they come from the declaration."""


class HostContext:
    """The directories, lock and messages of one module call, which every resource type receives."""

    def __init__(self, settings: HostSettings) -> None:
        self.settings = settings
        self.state_directory = Path(settings.prefix, "state")
        self.cache_directory = Path(settings.prefix, "cache")
        user = settings.owner or os.geteuid()
        # Other hosts, users and prefixes may share the parent of the scratch directory.
        scratch_id = zlib.crc32(f"{os.uname().nodename} {user} {settings.prefix}".encode())
        scratch_parent = settings.scratch_directory or self.cache_directory
        self.scratch_directory = Path(scratch_parent, f"gpufleet-work-{scratch_id:08x}")
        self.ca_bundle_path = self.scratch_directory / "authorities.pem" if settings.network.ca_certificates else None
        self.upload_store = UploadStore(settings.upload_directory)
        self.notices: list[str] = []
        self.findings: list[tuple[str, str, str]] = []  # warnings that only root can detect: code, message and fix
        self.failures: list[str] = []  # they fail the module, after its other changes are applied
        self._current_step = ""
        self._lock_file: IO[str] | None = None
        self._environment = {"PATH": SYSTEM_PATH, "LC_ALL": "C.UTF-8", "LANGUAGE": ""}  # dnf prefers LANGUAGE to LC_ALL

    def derive_context(self, settings: HostSettings) -> HostContext:
        """Return a context for `settings` that shares the notices, findings and failures of this one."""
        context = HostContext(settings)
        context.notices, context.findings, context.failures = self.notices, self.findings, self.failures
        return context

    @contextmanager
    def collect_failure(self, summary: str) -> Iterator[None]:
        """Add an error in the block to `failures`, as the reason why `summary` cannot be done, and continue."""
        try:
            yield
        except (HostError, OSError) as error:
            self.failures.append(f"Could not {summary}: {error}")

    @contextmanager
    def switch_to_owner(self) -> Iterator[HostContext]:
        """Run the block as the owner of the prefix, if `settings` name one."""
        with prefix_owner.switch_user(self.settings.owner):
            yield self

    @contextmanager
    def lock_prefix(self) -> Iterator[None]:
        """Hold the prefix's exclusive lock, and provide the network settings and an empty scratch directory."""
        os.umask(0o022)
        if self.settings.scratch_directory and os.geteuid() == 0:
            _create_sticky_directory(Path(self.settings.scratch_directory))
        self.export_proxy_variables()
        host_records.create_state_directory(self.state_directory)
        with open(self.state_directory / "lock", "w", opener=lambda path, flags: os.open(path, flags, 0o600)) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self._lock_file = lock
            filesystem.remove_tree(self.scratch_directory)
            self.scratch_directory.mkdir(parents=True)
            if " " not in str(self.scratch_directory):  # package scripts inherit TMPDIR, and some do not quote it
                self._environment["TMPDIR"] = str(self.scratch_directory)
            if self.ca_bundle_path:
                filesystem.write_file(self.ca_bundle_path, self.settings.network.build_ca_bundle())
                self._environment |= dict.fromkeys(CA_BUNDLE_VARIABLES, str(self.ca_bundle_path))
            try:
                yield
            finally:
                self._lock_file = None
                filesystem.remove_tree(self.scratch_directory)
                Path(self.settings.prefix, PROGRESS_FILE).unlink(missing_ok=True)

    def export_proxy_variables(self) -> None:
        """Set the proxy variables in the environment of this process."""
        os.environ.update(self.settings.network.get_proxy_variables())

    def start_step(self, summary: str) -> None:
        """Report `summary` as the current step, which prefixes the following progress reports."""
        self._current_step = textwrap.shorten(redact_text(summary), 60, placeholder=" ...")
        self.report_progress("")

    def get_command_output(self, *argv: str | Path) -> str | None:
        """Return the stdout of the short, read-only command `argv`, or None if it is missing or fails."""
        try:
            result = process.capture_output(argv, self._environment)
        except FileNotFoundError:
            return None
        return None if result.exit_status else result.stdout

    def run_command(
        self,
        argv: Sequence[str | Path],
        *,
        environment_variables: Mapping[str, str] | None = None,
        format_progress: Callable[[str], str] = str,
        allowed_statuses: Collection[int] = (0,),
    ) -> str:
        """Run `argv` inside `lock_prefix`, with `environment_variables` added, and return its stdout and stderr.

        Once a second, the last line of output is passed through `format_progress` and reported. Raise HostError if the
        exit status is not in `allowed_statuses`.
        """
        environment = {**os.environ, **self._environment, **(environment_variables or {})}
        with tempfile.TemporaryFile(dir=self.scratch_directory) as log:
            child = subprocess.Popen(
                [*_LOCK_HOLDER_COMMAND, *argv],
                env=environment,
                cwd=self.scratch_directory,
                stdin=self._lock_file,
                stdout=log,
                stderr=log,
            )
            next_report_time = time.monotonic() + 1
            while child.poll() is None:
                time.sleep(0.005)
                if time.monotonic() > next_report_time:
                    self.report_progress(format_progress(get_last_lines(_read_log(log), 1)))
                    next_report_time = time.monotonic() + 1
            output = _read_log(log)
        if child.returncode not in allowed_statuses:
            details = "\n".join([get_last_lines(output), *self._iter_disk_full_messages()])
            raise HostError(f"{Path(argv[0]).name} ended with status {child.returncode}:\n{details}")
        return output

    def _iter_disk_full_messages(self) -> Iterator[str]:
        """Yield a message if the disk of the prefix or of the scratch directory has little free space.

        A command cannot log its error to a full disk. It may also delete its partial files before it exits, as
        micromamba does, so the disk need not be full any more.
        """
        for directory in (Path(self.settings.prefix), self.scratch_directory.parent):
            if (free_mib := shutil.disk_usage(directory).free // 2**20) < _LOW_DISK_MIB:
                state = "full" if free_mib < _FULL_DISK_MIB else "nearly full"
                yield (
                    f"The disk of {directory} is {state}: {free_mib} MiB are free. "
                    "Free some space, for example with `gpufleet prune`, and run again."
                )
                return

    def report_progress(self, detail: str) -> None:
        """Write the current step and `detail`, with secrets masked, to the file that the controller polls."""
        detail = redact_text(detail)
        for secret in filter(None, (self.settings.network.proxy, *self.settings.secrets.values())):
            detail = detail.replace(secret, MASK)
        progress = ": ".join(filter(None, (self._current_step, detail.strip())))
        with suppress(OSError):  # on a full disk, the step itself reports the error
            filesystem.write_file(Path(self.settings.prefix, PROGRESS_FILE), progress)


def get_last_lines(text: str, line_count: int = _TAIL_LINES) -> str:
    """Return the last `line_count` lines of `text`, without surrounding whitespace."""
    return "\n".join(text.strip().splitlines()[-line_count:])


def format_download_progress(received_bytes: int, total_bytes: int) -> str:
    """Return the progress text for `received_bytes` of `total_bytes`."""
    if received_bytes >= total_bytes:
        return "unpacking"
    return f"{received_bytes // 10**6} of {total_bytes // 10**6} MB downloaded"


def _create_sticky_directory(directory: Path) -> None:
    """Create `directory` with the mode of /tmp, since the prefix's owner uses it too. An existing one is unchanged."""
    directory.parent.mkdir(parents=True, exist_ok=True)
    umask = os.umask(0)
    try:
        directory.mkdir(0o1777, exist_ok=True)
    finally:
        os.umask(umask)


def _read_log(log: IO[bytes]) -> str:
    return os.pread(log.fileno(), os.fstat(log.fileno()).st_size, 0).decode(errors="replace")
