"""Configures one host of a Slurm cluster. A change that could end a job is deferred until that job has ended.

A change has the steps prepare, activate, and commit or rollback. The action `slurm_rollout` runs each step on all
hosts of the cluster before the next. Without a step, the module runs prepare, activate and commit on one host.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from ..._core.change import Change
from ..._core.host_context import HostContext
from ..._core.resource_type import ResourceType
from ..._utils.errors import HostError
from ..._utils.formatting import format_truncated_list
from ..packages.resource import create_package_manager, install_packages, list_missing_packages
from . import activation, daemons, drain, groups
from .daemons import CONTROLLER_DAEMON
from .drain import CLUSTER_DRAIN_REASON, NODE_DRAIN_REASON
from .state import CGROUP_PATH, CONFIG_PATH, GRES_PATH, SlurmHostSpec, SlurmHostState


def plan_slurm_changes(host: HostContext, spec: SlurmHostSpec) -> Iterator[Change]:
    """Yield the changes of `host` for the step in `spec`, or for all steps if it has none."""
    state = SlurmHostState(host, spec)
    if spec.hardware_update_node and not state.record.get("config"):
        return
    if not spec.step:
        yield from _plan_preparation(state)
        yield from _plan_activation(state)
    elif spec.step.name == "prepare":
        yield from _plan_preparation(state)
    elif spec.step.name == "activate":
        yield from _plan_activation(state)
    elif not state.has_uncommitted_change:
        return
    elif spec.step.name == "rollback":
        yield Change("restore Slurm's previous configuration", partial(activation.rollback_config, state))
    elif not state.pending_texts and (state.matches_controller(state.desired_config) or not state.changes_shared_text):
        yield Change("commit Slurm's configuration", partial(activation.commit_config, state))


def detect_slurm_drift(host: HostContext, spec: SlurmHostSpec) -> Iterator[Change]:
    """Predict the changes of `host` in the rollout of `spec`, without the status of the other hosts."""
    state = SlurmHostState(host, spec)
    state.validate_config()
    yield from _plan_preparation(state)
    if state.is_pending:
        # The role must run even if the change is deferred: the rollout treats a host that skips it as converged.
        yield Change("", lambda: None)
        state.step = state.predict_activation_step()
    yield from _plan_activation(state)


def get_rollout_status(host: HostContext, spec: SlurmHostSpec) -> dict[str, Any]:
    """Validate the slurm.conf in `spec`, and return whether `host` can activate it."""
    state = SlurmHostState(host, spec)
    state.validate_config()
    return {
        "wait_reason": state.get_job_wait_reason() or state.get_absence_wait_reason(state.step.absent_hosts),
        "committed_config": state.record.get("config", ""),
        "desired_config": state.desired_config,
        "changes_cluster": state.changes_cluster,
    }


def _plan_preparation(state: SlurmHostState) -> Iterator[Change]:
    for path in filter(state.is_unmanaged, state.pending_texts):
        if not state.spec.take_over:
            raise HostError(
                f"{path} exists, and gpufleet did not create it. Move it away, or set gpufleet_slurm.take_over."
            )
    if state.spec.hardware_update_node:
        return
    if state.spec.gpus:
        yield from daemons.plan_device_drop_in()
    packages = state.spec.packages
    if missing_names := list_missing_packages(packages.repository_config, packages.names):
        yield Change(f"install {', '.join(missing_names)}", partial(_install_slurm_packages, state))


def _install_slurm_packages(state: SlurmHostState) -> None:
    # Some packages install sample configuration files, which must not count as unmanaged.
    missing_paths = [str(path) for path in (CONFIG_PATH, GRES_PATH, CGROUP_PATH) if not os.path.lexists(path)]
    state.record.update(claimed=sorted({*state.record.get("claimed", ()), *missing_paths}))
    for daemon in state.desired_daemons:
        daemons.add_start_condition(daemon, CONFIG_PATH)
    packages = state.spec.packages
    install_packages(create_package_manager(state.host, packages.repository_config), packages.names)


def _plan_activation(state: SlurmHostState) -> Iterator[Change]:
    if not state.is_pending:
        yield from _plan_daemon_starts(state, state.desired_daemons)
        yield from activation.plan_resumes(state)
        yield from _plan_group_reload(state)
    elif wait_reason := state.get_wait_reason():
        state.host.notices.append(f"Slurm's new configuration waits, since {wait_reason}")
        configured_daemons = [daemon for daemon in state.desired_daemons if daemon in state.started_daemons]
        yield from _plan_daemon_starts(state, configured_daemons)
        yield from _plan_deferred_change_drains(state)
        yield from _plan_group_reload(state)
    else:
        if state.step.absent_hosts and state.changes_cluster and state.record.get("config"):
            state.host.notices.append(
                f"Slurm's new configuration does not reach {format_truncated_list(state.step.absent_hosts)}, "
                "where no slurmd runs. Such a node stays drained until a run includes it."
            )
        yield activation.plan_config_activation(state)


def _plan_deferred_change_drains(state: SlurmHostState) -> Iterator[Change]:
    """Drain the nodes and partitions that the deferred change affects, and resume those that it no longer affects."""
    if not state.slurm.is_controller_responding():
        return
    scope, has_jobs = state.disruption_scope, bool(state.get_job_wait_reason())
    nodes = state.slurm.list_nodes()
    affected_nodes = [node for node in nodes if node.name in scope.nodes]
    if not state.runs_controller:
        shared_scope = state.shared_disruption_scope
        is_deferred_by_controller = not state.matches_controller(state.desired_config) and (
            shared_scope.is_cluster_wide or state.node_name in shared_scope.nodes
        )
        if has_jobs and not is_deferred_by_controller:
            yield from drain.plan_node_drains(state.slurm, affected_nodes, NODE_DRAIN_REASON)
        return
    if has_jobs:
        yield from drain.plan_partition_drains(state.slurm, state.record, scope)
        if not scope.is_cluster_wide:  # a cluster-wide change also waits for pending jobs, which need the nodes
            yield from drain.plan_node_drains(state.slurm, affected_nodes, CLUSTER_DRAIN_REASON)
    if not state.has_uncommitted_change:
        yield from drain.plan_partition_resumes(state.slurm, state.record, scope)
        resumable_nodes = (node for node in nodes if scope.is_cluster_wide or node.name not in scope.nodes)
        yield from drain.plan_node_resumes(state.slurm, resumable_nodes, CLUSTER_DRAIN_REASON)


def _plan_group_reload(state: SlurmHostState) -> Iterator[Change]:
    if state.spec.is_controller and not state.spec.hardware_update_node and CONTROLLER_DAEMON in state.started_daemons:
        yield from groups.plan_group_reload(state.slurm, state.record, state.spec.groups_digest)


def _plan_daemon_starts(state: SlurmHostState, daemon_names: Sequence[str]) -> Iterator[Change]:
    for daemon in state.filter_startable_daemons(daemon_names):
        if not (daemons.is_daemon_active(state.host, daemon) and daemons.is_daemon_enabled(state.host, daemon)):
            yield Change(f"start {daemon}", partial(_start_daemon, state, daemon))


def _start_daemon(state: SlurmHostState, daemon: str) -> None:
    daemons.restart_daemon(state.host, daemon)
    if not state.is_pending:
        activation.resume_registered_nodes(state)


SLURM = ResourceType("slurm", SlurmHostSpec, plan_slurm_changes, detect_drift=detect_slurm_drift)
"""Configure and run Slurm on one host.

Writes C(slurm.conf), C(cgroup.conf) and C(gres.conf), and restores the previous files if a daemon fails to start.

To change either all hosts of a cluster or none, use the role C(gpufleet.stack.slurm).

Defers a change that could end a job. Resumes only the nodes that it drained itself.

Examples:
    - name: Apply the planned Slurm configuration
      gpufleet.stack.slurm:
        site: {prefix: /opt/gpufleet}
        slurm: "{{ lookup('gpufleet.stack.plan', 'slurm').slurm }}"
"""
