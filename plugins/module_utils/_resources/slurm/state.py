"""Compares the desired and the current Slurm configuration of one host, and decides whether to defer a change.

This module does not modify the host. A wait reason completes the notice "Slurm's new configuration waits, since ...".
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, Optional

from ..._core.host_context import HostContext
from ..._facts import processes
from ..._utils import filesystem
from ..._utils.formatting import format_truncated_list
from ..._utils.serialization import store_as
from ..packages.resource import PackagesSpec
from . import checks, config_text, daemons, gres
from .config_text import MANAGED_HEADER, NODE_LINE_PREFIX, DisruptionScope, get_shared_text
from .daemons import CONTROLLER_DAEMON, NODE_DAEMON
from .node import SlurmClient, SlurmNodeStatus
from .record import SlurmRecord

CONFIG_DIRECTORY = Path("/etc/slurm")
CONFIG_PATH = CONFIG_DIRECTORY / "slurm.conf"
GRES_PATH = CONFIG_DIRECTORY / "gres.conf"
CGROUP_PATH = CONFIG_DIRECTORY / "cgroup.conf"
TASK_PROLOG_PATH = CONFIG_DIRECTORY / "gpufleet-task-prolog"
STATE_DIRECTORY = Path("/var/lib/slurm/slurmctld")
SPOOL_DIRECTORY = Path("/var/lib/slurm/slurmd")
_MAX_LISTED_JOBS = 5


@dataclass(frozen=True)
class RolloutStep:
    """The step of a cluster-wide change to run, and the state of the other hosts."""

    name: Literal["prepare", "activate", "commit", "rollback"]
    """The name of the step."""
    wait_reason: str = ""
    """The reason why the controller keeps its current C(slurm.conf)."""
    controller_config: Optional[str] = None
    """The text of the C(slurm.conf) that slurmctld runs. Omitted on the controller."""
    absent_hosts: tuple[str, ...] = ()
    """The inventory names of the hosts that the change does not reach."""


@dataclass(frozen=True)
class SlurmHostSpec:
    """The desired Slurm packages, files and daemons of one host."""

    packages: PackagesSpec
    """The packages to install."""
    config: str
    """The text of C(slurm.conf)."""
    cgroup_config: str
    """The text of C(cgroup.conf)."""
    user: str
    """The account that runs slurmctld."""
    is_controller: bool = False
    """Whether the host runs slurmctld."""
    node_name: str = field(default="", metadata=store_as("node"))
    """The node name of the host in Slurm. If it is set, the host runs slurmd."""
    gpus: tuple[gres.GresGpuSpec, ...] = field(default=(), metadata=store_as("cards"))
    """The GPUs that the node's line in C(slurm.conf) declares."""
    task_prolog: str = ""
    """The text of the C(TaskProlog) script that C(slurm.conf) refers to."""
    preserved_line_keys: tuple[str, ...] = field(default=(), metadata=store_as("unseen"))
    """The keys of the lines that keep their current text because the plan lacks facts, such as V(NodeName=gpu2)."""
    take_over: bool = False
    """Whether to replace files that gpufleet did not create. The module keeps backups."""
    hardware_update_node: str = field(default="", metadata=store_as("only"))
    """A node name. Limits the change to the hardware of that node, and to hosts that are already configured."""
    peer_node_names: dict[str, str] = field(default_factory=dict, metadata=store_as("peers"))
    """On the controller, the node name of each other host by inventory name. It is empty for a host without slurmd."""
    unprobed_peers: tuple[str, ...] = ()
    """On the controller, the inventory names of the other hosts that this run did not reach."""
    groups_digest: str = ""
    """On the controller, a digest of its declared group memberships."""
    step: Optional[RolloutStep] = None
    """The rollout step, set by M(gpufleet.stack.slurm_rollout). Without it, the module changes only this host."""


class SlurmHostState:
    """The differences between the Slurm configuration of `host` and `spec`, as of the creation of the instance."""

    def __init__(self, host: HostContext, spec: SlurmHostSpec) -> None:
        self.host, self.spec, self.slurm = host, spec, SlurmClient(host)
        self.step = spec.step or RolloutStep("activate")
        self.record = SlurmRecord()
        self.started_daemons: list[str] = self.record.get("daemons", [])
        self.desired_daemons = [CONTROLLER_DAEMON] * spec.is_controller + [NODE_DAEMON] * bool(spec.node_name)
        if spec.hardware_update_node:
            self.desired_daemons = self.started_daemons
        self.devices = gres.detect_gres_devices(host, spec.gpus) if spec.node_name else []
        desired_texts = self._render_texts()
        self.desired_config = desired_texts[CONFIG_PATH]
        self.pending_texts = {
            path: text for path, text in desired_texts.items() if text != filesystem.read_regular_file(path)
        }
        self.is_pending = bool(self.pending_texts) or self.has_uncommitted_change

    @property
    def has_uncommitted_change(self) -> bool:
        """Whether a configuration was activated, and has been neither committed nor rolled back."""
        return "previous" in self.record

    @property
    def changes_shared_text(self) -> bool:
        """Whether the part of slurm.conf that all hosts share differs from the committed one."""
        return get_shared_text(self.record.get("config", "")) != get_shared_text(self.desired_config)

    @property
    def changes_cluster(self) -> bool:
        """Whether all hosts must take part. That includes an interrupted change, which may have reached only some."""
        return self.changes_shared_text or self.has_uncommitted_change

    def matches_controller(self, text: str) -> bool:
        """Return whether the slurm.conf `text` has the controller's shared settings. True if those are unknown."""
        controller_text = self.step.controller_config
        return controller_text is None or get_shared_text(controller_text) == get_shared_text(text)

    def validate_config(self) -> None:
        """Raise HostError if the desired slurm.conf is new and Slurm rejects it."""
        if CONFIG_PATH in self.pending_texts:
            checks.validate_slurm_config(self.slurm, self.desired_config)

    def _render_texts(self) -> dict[Path, str]:
        spec, current_text = self.spec, filesystem.read_regular_file(CONFIG_PATH)
        if spec.hardware_update_node:
            node_key = NODE_LINE_PREFIX + spec.hardware_update_node
            texts = {CONFIG_PATH: config_text.replace_lines(current_text, spec.config, [node_key])}
        else:
            source_text = self.step.controller_config or current_text
            preserved_keys = spec.preserved_line_keys if source_text.startswith(MANAGED_HEADER) else ()
            texts = {
                CONFIG_PATH: config_text.replace_lines(spec.config, source_text, preserved_keys),
                CGROUP_PATH: spec.cgroup_config,
            }
        if spec.node_name and self.devices is not None:
            texts[GRES_PATH] = "".join(f"{line}\n" for line in (MANAGED_HEADER, *self.devices))
            if spec.task_prolog:
                texts[TASK_PROLOG_PATH] = spec.task_prolog
        return texts

    def is_claimed(self, path: Path) -> bool:
        """Return whether `path` can only be a sample file from the packages that gpufleet installed."""
        return str(path) in self.record.get("claimed", ())

    def is_unmanaged(self, path: Path) -> bool:
        """Return whether `path` exists and was created neither by gpufleet nor by a package that it installed."""
        return (
            os.path.lexists(path)
            and not self.is_claimed(path)
            and not filesystem.read_regular_file(path).removeprefix("#!/bin/sh\n").startswith(MANAGED_HEADER)
        )

    @cached_property
    def applied_config(self) -> str:
        """The slurm.conf that the daemons run, or "" before the first activation."""
        current_text = "" if self.is_claimed(CONFIG_PATH) else filesystem.read_regular_file(CONFIG_PATH)
        if not current_text or self.slurm.is_controller_responding():
            return current_text
        return str(self.record.get("config", current_text))

    @property
    def node_name(self) -> str:
        """The committed node name of this host, or else the desired one."""
        return str(self.record.get("node") or self.spec.node_name)

    @cached_property
    def disruption_scope(self) -> DisruptionScope:
        """The scope whose jobs this host must wait for. On a host without slurmctld, that is at most its own node."""
        if not self.pending_texts or not self.applied_config:
            return DisruptionScope()
        scope = config_text.compute_disruption_scope(self.applied_config, self.desired_config)
        changes_node_files = GRES_PATH in self.pending_texts or CGROUP_PATH in self.pending_texts
        affects_local_node = scope.is_cluster_wide or self.node_name in scope.nodes or changes_node_files
        local_nodes = (self.node_name,) if self.node_name and affects_local_node else ()
        if self.runs_controller:
            return DisruptionScope(scope.is_cluster_wide, tuple({*scope.nodes, *local_nodes}), scope.partitions)
        return DisruptionScope(nodes=local_nodes)

    @property
    def shared_disruption_scope(self) -> DisruptionScope:
        """The scope of the changes to the settings that all hosts share."""
        return config_text.compute_disruption_scope(
            get_shared_text(self.applied_config), get_shared_text(self.desired_config)
        )

    @property
    def runs_controller(self) -> bool:
        """Whether gpufleet started slurmctld here, or an unmanaged slurmctld is active before the first activation."""
        return CONTROLLER_DAEMON in self.started_daemons or (
            not self.started_daemons and daemons.is_daemon_active(self.host, CONTROLLER_DAEMON)
        )

    def get_wait_reason(self) -> str:
        """Return why the activation must be deferred, or "".

        The controller decides for the cluster. Another host activates only the slurm.conf that slurmctld runs.
        """
        if self.changes_cluster and self.spec.is_controller and self.step.wait_reason:
            return self.step.wait_reason
        if self.changes_cluster and not self.matches_controller(self.desired_config):
            return self.step.wait_reason or "the controller does not run it. Run again with all hosts of the cluster."
        is_approved_by_rollout = bool(self.spec.step) and self.spec.is_controller and self.changes_cluster
        return "" if is_approved_by_rollout else self.get_job_wait_reason()

    def predict_activation_step(self) -> RolloutStep:
        """Return the activation step that the rollout is expected to pass to this host."""
        if self.spec.is_controller:
            absent_hosts = self.spec.unprobed_peers
            wait_reason = self.get_job_wait_reason() or self.get_absence_wait_reason(absent_hosts)
            return RolloutStep("activate", wait_reason, absent_hosts=absent_hosts)
        wait_reason = self._get_scope_wait_reason(self.shared_disruption_scope)
        return RolloutStep("activate", wait_reason, self.applied_config if wait_reason else None)

    def get_job_wait_reason(self) -> str:
        """Return why jobs in `disruption_scope` block the activation, or ""."""
        return self._get_scope_wait_reason(self.disruption_scope)

    def _get_scope_wait_reason(self, scope: DisruptionScope) -> str:
        if not scope:
            return ""
        if self.slurm.is_controller_responding():
            if job_ids := self._list_job_ids(scope):
                return f"it could end job {format_truncated_list(job_ids, _MAX_LISTED_JOBS)}. Run again after that."
        elif self.runs_controller:
            return "slurmctld must be running to list its jobs. Run again once it is."
        # squeue does not list the jobs that this node started under another name or another controller.
        has_job_steps = not self.runs_controller and processes.list_slurm_step_processes()
        return f"a job runs on {self.node_name}. Run again after that." if has_job_steps else ""

    def _list_job_ids(self, scope: DisruptionScope) -> list[str]:
        if scope.is_cluster_wide:
            filters = ["--all"]
        else:
            node_names = [node.name for node in self.slurm.list_nodes() if node.name in scope.nodes]
            filters = [f"--nodelist={','.join(node_names)}"] if node_names else []
            filters += [f"--partition={','.join(scope.partitions)}"] if scope.partitions else []
        return list(dict.fromkeys(job_id for option in filters for job_id in self.slurm.list_job_ids(option)))

    def get_absence_wait_reason(self, absent_hosts: Sequence[str]) -> str:
        """Return why `absent_hosts` block the activation, or "".

        A node without a running slurmd does not block it, since that node can be drained instead.
        """
        if not (absent_hosts and self.changes_cluster and self.record.get("config")):
            return ""
        node_names = [self.spec.peer_node_names[host_name] for host_name in absent_hosts]
        running_nodes = checks.find_running_nodes(self.record.get("config"), node_names)
        blocking_hosts = [
            host_name
            for host_name, node_name in zip(absent_hosts, node_names)
            if not node_name or node_name in running_nodes
        ]
        if not blocking_hosts:
            return ""
        return (
            f"it must reach all hosts, and {format_truncated_list(blocking_hosts)} failed, did not answer or is not "
            "in this run. Run again with all hosts of the cluster, or remove a retired host from the inventory."
        )

    def filter_startable_daemons(self, daemon_names: Sequence[str]) -> list[str]:
        """Return `daemon_names`, without slurmd and with a notice if a planned GPU device is missing.

        slurmd exits if a device file is missing, and Slurm would drain a node that reports too few GPUs.
        """
        device_files = [path for device in self.devices or () for path in device.files]
        if NODE_DAEMON in daemon_names and (self.devices is None or not all(map(os.path.exists, device_files))):
            self.host.notices.append(
                "slurmd waits until the driver is loaded and the GPUs have their MIG layout. "
                "If the host has no driver, declare gpufleet_driver and apply. Then run `gpufleet upgrade`."
            )
            return [name for name in daemon_names if name != NODE_DAEMON]
        return list(daemon_names)

    def list_managed_nodes(self) -> list[SlurmNodeStatus]:
        """Return the nodes that this host drains and resumes: all on the controller, and otherwise its own."""
        if not (self.desired_daemons or self.started_daemons) or not self.slurm.is_controller_responding():
            return []
        is_controller = CONTROLLER_DAEMON in self.desired_daemons
        local_names = (self.spec.node_name, self.record.get("node"))
        return [node for node in self.slurm.list_nodes() if is_controller or node.name in local_names]
