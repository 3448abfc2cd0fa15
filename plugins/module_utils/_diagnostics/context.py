"""The state of one diagnostic run: the expected configuration, the results so far, and the GPUs that it may use."""

from __future__ import annotations

import os
import pwd
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

from .._core.host_context import HostContext
from .._facts import host_facts
from .._resources.slurm.node import SlurmClient, SlurmNodeStatus
from .._utils import process
from .._utils.errors import HostError
from .._utils.oci_client import NGC_USERNAME
from .._utils.process import CommandResult
from .._utils.serialization import SecretId, store_as
from . import gpu_status, reservation
from .checks import CannotCheckError
from .gpu_status import GpuStatus

_CONTROL_DEVICE_PATH = Path("/dev/nvidiactl")
_WORKLOAD_TIMEOUT_FACTOR = 5  # multiplies timeout_seconds: importing TensorFlow from NFS can take 60 s


@dataclass(frozen=True)
class DiagnosticImage:
    """A container image to test through its environment module."""

    name: str
    executable: str = field(metadata=store_as("program"))  # the wrapper that runs a command in the image
    uses_gpu: bool = field(default=True, metadata=store_as("gpu"))


@dataclass(frozen=True)
class DiagnosticCredential:
    """A registry credential to verify, with the account that it belongs to."""

    owner: str = field(metadata=store_as("holder"))
    registry: str
    secret_id: SecretId = field(metadata=store_as("key"))  # a key of HostSettings.secrets
    username: str = NGC_USERNAME


@dataclass(frozen=True)
class DiagnosticConfig:
    """The components that the host should have, and the limits of the diagnostic run."""

    runs_workloads: bool = field(default=True, metadata=store_as("exercise"))  # False: passive checks only
    timeout_seconds: int = field(default=60, metadata=store_as("patience"))  # for each command
    expected_gpu_count: int = field(default=0, metadata=store_as("gpus"))  # declared, or else last probed
    gpu_removal_fix: str = ""  # tells the admin how to accept fewer GPUs than `expected_gpu_count`
    fabric_manager: bool = False
    prefix: str = ""  # the prefix from which users load modules
    owner: str = ""
    envs: tuple[str, ...] = ()
    images: tuple[DiagnosticImage, ...] = ()
    docker: bool = False
    docker_images: tuple[str, ...] = ()
    slurm: bool = False
    registry_credentials: tuple[DiagnosticCredential, ...] = field(default=(), metadata=store_as("logins"))


class DiagnosticContext:
    """The facts and intermediate results that the checks of one host share."""

    def __init__(self, host: HostContext, config: DiagnosticConfig) -> None:
        self.host, self.config = host, config
        self.facts = host_facts.gather_host_facts()
        self.gpu_count = len(self.facts.gpus) - host_facts.count_passthrough_gpus()
        self.skip_reason = ""  # if set, no further workload runs on a GPU
        self.is_hung = False
        self.workload_timeout_seconds = config.timeout_seconds * _WORKLOAD_TIMEOUT_FACTOR
        self.gpu_capabilities: dict[str, Any] = {}  # of the GPU that last ran the kernel
        self.is_reserved = False  # whether this process has reserved the Slurm node

    def run_command(self, *argv: str) -> CommandResult:
        """Run `argv` with the configured timeout."""
        return process.run_command(argv, self.config.timeout_seconds)

    def mark_gpus_hung(self) -> None:
        """Skip all further GPU access, since each attempt would leave another process that cannot be killed."""
        self.is_hung, self.skip_reason = True, "a GPU does not respond"

    @cached_property
    def nvidia_smi_result(self) -> CommandResult:
        """Return the result of `nvidia-smi -q -x`, which runs on first access."""
        return self._run_nvidia_smi()

    @cached_property
    def gpu_statuses(self) -> list[GpuStatus]:
        """Return the GPUs in `nvidia_smi_result`."""
        return self._parse_statuses(self.nvidia_smi_result)

    @cached_property
    def slurm(self) -> SlurmClient:
        """Return the Slurm client of this host."""
        return SlurmClient(self.host)

    @cached_property
    def node(self) -> SlurmNodeStatus | HostError | OSError | None:
        """Return the host's Slurm node, None if it is not a node, or the error of the query."""
        try:
            return self.slurm.find_node()
        except (HostError, OSError) as error:
            return error

    def acquire_gpus(self) -> list[GpuStatus]:
        """Return the current status of all GPUs, and reserve the Slurm node.

        The status is queried again, since a process may have started. Raise CannotCheckError if no GPU may be used.
        """
        if self.skip_reason:
            raise CannotCheckError(self.skip_reason)
        if isinstance(self.node, Exception):
            raise CannotCheckError("Slurm does not report whether a job holds the GPUs")
        if self.node and self.slurm.list_node_jobs(self.node):
            raise CannotCheckError("Slurm has jobs here, which may hold any GPU")
        gpus = self._parse_statuses(self._run_nvidia_smi())
        self.reserve_node(self.workload_timeout_seconds)
        return gpus

    def reserve_node(self, seconds: int) -> None:
        """Keep Slurm from starting a job on this host for `seconds`, or until `release_node`."""
        if isinstance(self.node, SlurmNodeStatus):
            reservation.reserve_node(self.slurm, self.node, seconds)
            self.is_reserved = True

    def release_node(self) -> None:
        """Delete the Slurm reservation of this host, if it is a node."""
        if isinstance(self.node, SlurmNodeStatus):
            reservation.release_node(self.slurm, self.node)

    def acquire_idle_gpus(self) -> list[GpuStatus]:
        """Return the GPUs from `acquire_gpus` that have no compute process, or raise CannotCheckError."""
        if idle_gpus := [gpu for gpu in self.acquire_gpus() if not gpu.is_busy]:
            return idle_gpus
        raise CannotCheckError("every GPU is in use")

    def run_workload(self, argv: Sequence[str], stdin: str, as_root: bool = False, **variables: str) -> CommandResult:
        """Run `argv` with `stdin`, the environment `variables` and a temporary home, unprivileged unless `as_root`."""
        identity = {} if as_root else self._get_unprivileged_identity()
        if variables.get("CUDA_VISIBLE_DEVICES"):
            self.reserve_node(self.workload_timeout_seconds)
        with _create_temporary_home(identity) as home:
            for runtime in ("APPTAINER", "SINGULARITY"):  # they ignore HOME, and would use the account's home
                variables |= {f"{runtime}_{name}": home for name in ("HOME", "CONFIGDIR", "CACHEDIR")}
            variables |= {"HOME": home, "CUDA_CACHE_DISABLE": "1", "PYTHONDONTWRITEBYTECODE": "1"}
            result = process.run_command(
                argv, self.workload_timeout_seconds, stdin=stdin, environment_variables=variables, cwd=home, **identity
            )
        if result.is_timed_out and variables.get("CUDA_VISIBLE_DEVICES"):
            self.mark_gpus_hung()
        return result

    def _get_unprivileged_identity(self) -> dict[str, Any]:
        """Return the Popen options that drop root, or {} if this process is not root.

        Root must not execute files that the prefix's owner can write, and would miss the permission errors of users.
        """
        if os.geteuid():
            return {}
        username = self.config.owner or "nobody"
        try:
            account = pwd.getpwnam(username)
        except KeyError as error:
            raise CannotCheckError(f"there is no account {username} to run workloads as") from error
        groups = {_CONTROL_DEVICE_PATH.stat().st_gid} - {0} if _CONTROL_DEVICE_PATH.exists() else set()  # such as video
        groups.update(os.getgrouplist(account.pw_name, account.pw_gid))
        return {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": sorted(groups)}

    def _run_nvidia_smi(self) -> CommandResult:
        if self.is_hung or not self.facts.loaded_driver:  # as root, nvidia-smi would load it
            raise CannotCheckError(self.skip_reason or "no driver is loaded")
        result = self.run_command(host_facts.find_nvidia_smi(), "-q", "-x")
        if result.is_timed_out:
            self.mark_gpus_hung()
        return result

    def _parse_statuses(self, result: CommandResult) -> list[GpuStatus]:
        try:
            return gpu_status.parse_gpu_statuses(result.stdout)
        except ParseError as error:
            raise CannotCheckError("nvidia-smi returned no valid XML") from error


@contextmanager
def _create_temporary_home(identity: dict[str, Any]) -> Iterator[str]:
    with tempfile.TemporaryDirectory(prefix="gpufleet-doctor-") as directory:
        os.chown(directory, identity.get("user", -1), identity.get("group", -1))
        yield directory


def format_gpu_indexes(gpus: Sequence[GpuStatus]) -> str:
    """Return the indexes of `gpus` for a message, such as "GPU 0" or "GPUs 0, 1"."""
    return f"GPU{'s' * (len(gpus) > 1)} {', '.join(str(gpu.index) for gpu in gpus)}"
