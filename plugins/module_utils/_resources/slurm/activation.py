"""Activates a new Slurm configuration on one host, and then commits it or rolls it back."""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from ..._core.change import Change
from ..._utils import filesystem, process
from ..._utils.errors import HostError
from . import config_text, daemons, drain
from .config_text import DisruptionScope
from .daemons import CONTROLLER_DAEMON, NODE_DAEMON
from .drain import CLUSTER_DRAIN_REASON, NODE_DRAIN_REASON
from .node import SlurmNodeStatus
from .state import CONFIG_PATH, SPOOL_DIRECTORY, STATE_DIRECTORY, TASK_PROLOG_PATH, SlurmHostState

_REGISTRATION_TIMEOUT_SECONDS = 30


def plan_config_activation(state: SlurmHostState) -> Change:
    """Return the change that writes the pending files of `state`, and starts, restarts or stops its daemons."""
    texts = state.pending_texts
    actions = [f"write {', '.join(path.name for path in texts)}"] if texts else []
    actions += [
        f"{'restart' if daemon in state.started_daemons else 'start'} {daemon}"
        for daemon in state.filter_startable_daemons(state.desired_daemons)
    ]
    actions += [f"stop {daemon}" for daemon in state.started_daemons if daemon not in state.desired_daemons]
    before, after = "".join(map(filesystem.read_regular_file, texts)), "".join(texts.values())
    return Change(", ".join(actions) or "finish Slurm's set-up", partial(_activate_config, state), before, after)


def _activate_config(state: SlurmHostState) -> None:
    if not state.spec.step:
        state.validate_config()
    _drain_nodes(state)
    if state.runs_controller and not state.has_uncommitted_change and state.slurm.is_controller_responding():
        config_texts = (state.applied_config, state.desired_config)
        state.record.update(partition_states=drain.get_manual_partition_states(state.slurm, state.record, config_texts))
    for path in filter(state.is_unmanaged, state.pending_texts):
        shutil.copy2(path, path.with_name(f"{path.name}.before-gpufleet"))
    _record_rollback_state(state)
    _write_files(state.pending_texts)
    try:
        _switch_daemons(state, state.desired_daemons)
    except HostError as error:
        rollback_config(state)
        raise HostError(f"{error}\nThe previous configuration was restored.") from error
    if not state.spec.step:
        commit_config(state)


def _record_rollback_state(state: SlurmHostState) -> None:
    """Record the files and daemons that a rollback restores. The entries of an interrupted change take precedence."""
    current_texts = {
        str(path): "" if state.is_claimed(path) else filesystem.read_regular_file(path) for path in state.pending_texts
    }
    running_daemons = state.started_daemons or [
        daemon for daemon in (CONTROLLER_DAEMON, NODE_DAEMON) if daemons.is_daemon_active(state.host, daemon)
    ]
    state.record.update(
        previous=current_texts | state.record.get("previous", {}),
        previous_daemons=state.record.get("previous_daemons", running_daemons if state.applied_config else []),
        daemons=sorted({*state.started_daemons, *state.desired_daemons}),
    )


def _drain_nodes(state: SlurmHostState) -> None:
    """Drain the affected nodes, or all nodes in a cluster-wide rollout, so that no job starts during the change.

    Raises HostError if a job has started since the change was planned.
    """
    is_cluster_rollout = state.spec.step and state.spec.is_controller and state.changes_cluster
    scope = DisruptionScope(is_cluster_wide=True) if is_cluster_rollout else state.disruption_scope
    reason = CLUSTER_DRAIN_REASON if state.runs_controller else NODE_DRAIN_REASON
    nodes = [
        node
        for node in state.list_managed_nodes()
        if (scope.is_cluster_wide or node.name in scope.nodes) and not node.is_unresponsive
    ]
    reasons = {node.name: node.reason if node.is_out_of_service else reason for node in nodes}
    state.record.update(reasons=reasons | state.record.get("reasons", {}))
    for change in drain.plan_node_drains(state.slurm, nodes, reason):
        change.apply()
    if wait_reason := state.get_job_wait_reason():
        if not state.has_uncommitted_change:
            resume_registered_nodes(state)
        raise HostError(f"A job started after this change was planned, and now {wait_reason}")


def _switch_daemons(state: SlurmHostState, daemon_names: Sequence[str]) -> None:
    """Restart `daemon_names`, and stop the other daemons that gpufleet started."""
    for daemon in state.record.get("daemons", ()):
        if daemon not in daemon_names:
            daemons.disable_daemon(state.host, daemon)
    for daemon in state.filter_startable_daemons(daemon_names):
        _ensure_state_directory(state, daemon)
        if daemon == CONTROLLER_DAEMON:
            _release_cluster_name(state)
        daemons.restart_daemon(state.host, daemon)
    if NODE_DAEMON in daemon_names:
        # The device files of whole GPUs appear at the next boot. Those of missing MIG instances are not yet known.
        daemons.set_daemon_enabled(state.host, NODE_DAEMON, state.devices is not None)


def _ensure_state_directory(state: SlurmHostState, daemon: str) -> None:
    (STATE_DIRECTORY if daemon == CONTROLLER_DAEMON else SPOOL_DIRECTORY).mkdir(parents=True, exist_ok=True)
    if daemon == CONTROLLER_DAEMON and not state.spec.hardware_update_node:
        shutil.chown(STATE_DIRECTORY, state.spec.user)


def _release_cluster_name(state: SlurmHostState) -> None:
    """Remove slurmctld's clustername file if this cluster is being renamed.

    slurmctld rejects state that was saved under another ClusterName. That check stays for an unrelated cluster.
    """
    current_text = filesystem.read_regular_file(CONFIG_PATH)
    path = Path(config_text.get_value(current_text, "StateSaveLocation") or STATE_DIRECTORY, "clustername")
    saved_name = filesystem.read_regular_file(path).partition("|")[0].strip()
    texts = (state.desired_config, state.applied_config, state.record.get("previous", {}).get(str(CONFIG_PATH), ""))
    known_names = {config_text.get_value(text, "ClusterName").lower() for text in texts}
    if saved_name in known_names - {"", config_text.get_value(current_text, "ClusterName").lower()}:
        path.unlink()


def commit_config(state: SlurmHostState) -> None:
    """Record the activated configuration of `state` as committed, and resume the drained nodes."""
    node_name = state.record.get("node", "") if state.spec.hardware_update_node else state.spec.node_name
    state.record.update(
        claimed=None, config=filesystem.read_regular_file(CONFIG_PATH), daemons=state.desired_daemons, node=node_name
    )
    if state.spec.is_controller and not state.spec.hardware_update_node:
        state.record.update(groups_digest=state.spec.groups_digest)
    if not (state.spec.gpus or state.spec.hardware_update_node):
        daemons.DEVICE_DROP_IN_PATH.unlink(missing_ok=True)
    _finish_change(state)


def rollback_config(state: SlurmHostState) -> None:
    """Restore the previous files and daemons from the record of `state`, and resume the drained nodes."""
    previous_daemons = state.record.get("previous_daemons", state.started_daemons)
    _write_files({Path(path): text for path, text in state.record.get("previous").items()})
    _switch_daemons(state, previous_daemons)
    state.record.update(daemons=previous_daemons if state.record.get("config") else None)
    _finish_change(state)


def _finish_change(state: SlurmHostState) -> None:
    """End a change after its commit or rollback. Nodes whose files may differ from the controller's stay drained."""
    stale_hosts = () if state.step.name == "activate" else state.step.absent_hosts
    stale_names = {state.spec.peer_node_names[host_name] for host_name in stale_hosts}
    for node in state.list_managed_nodes():
        if node.name in stale_names and (node.is_drainable or node.is_drained_for(CLUSTER_DRAIN_REASON)):
            state.slurm.drain_node(node, NODE_DRAIN_REASON)
    reasons = {name: reason for name, reason in state.record.get("reasons", {}).items() if name not in stale_names}
    # slurmctld was restarted, which resets each partition to the state in slurm.conf.
    drain.restore_partition_states(state.slurm, state.record.get("partition_states", {}))
    state.record.update(drained_partitions=None, partition_states=None)
    state.record.update(reasons=reasons, previous=None, previous_daemons=None)
    resume_registered_nodes(state)


def resume_registered_nodes(state: SlurmHostState) -> None:
    """Wait until the nodes that `state` drained have registered, and resume them.

    The controller compares a node with its line in slurm.conf only at registration. Until both hosts have the new
    line, Slurm overwrites the node's drain reason with that mismatch, so the recorded reason is restored first.
    """
    recorded_reasons: dict[str, str] = state.record.get("reasons", {})
    local_name = state.spec.node_name if daemons.is_daemon_active(state.host, NODE_DAEMON) else ""

    def has_registered(node: SlurmNodeStatus) -> bool:
        return state.slurm.has_current_slurmd_registered(node) if node.name == local_name else node.has_registered

    def list_affected_nodes() -> list[SlurmNodeStatus]:
        return [node for node in state.list_managed_nodes() if node.name in recorded_reasons or node.name == local_name]

    process.wait_until(lambda: all(map(has_registered, list_affected_nodes())), _REGISTRATION_TIMEOUT_SECONDS)
    for node in list_affected_nodes():
        recorded_reason = recorded_reasons.get(node.name, node.reason)
        if node.is_out_of_service and node.has_resource_mismatch_reason and recorded_reason != node.reason:
            state.slurm.update_node(node, f"Reason={recorded_reason}")
    state.record.update(reasons=None)
    resume_changes = list(plan_resumes(state))
    for change in resume_changes:
        change.apply()
    if resume_changes:  # Slurm lists a resumed node as not responding until its next ping
        process.wait_until(
            lambda: all(node.is_out_of_service or not node.is_unresponsive for node in list_affected_nodes()),
            _REGISTRATION_TIMEOUT_SECONDS,
        )


def plan_resumes(state: SlurmHostState) -> Iterator[Change]:
    """Resume the nodes and partitions of `state` that gpufleet drained, and report a mismatch with the controller."""
    notices, node_name = state.host.notices, state.spec.node_name
    if not state.slurm.is_controller_responding():
        if state.desired_daemons and CONFIG_PATH.exists():
            notices.append("Slurm's controller does not respond to this host.")
        return
    nodes = state.list_managed_nodes()
    local_nodes = [node for node in nodes if node.name == node_name]
    if node_name and not local_nodes:
        notices.append(f"Slurm's controller does not know {node_name} yet. Apply to the controller too.")
    if any(node.is_invalid for node in local_nodes):
        notices.append(f"Slurm's controller expects different hardware on {node_name}. Apply to the controller too.")
    if state.matches_controller(filesystem.read_regular_file(CONFIG_PATH)):
        yield from drain.plan_node_resumes(state.slurm, local_nodes, NODE_DRAIN_REASON)
    if CONTROLLER_DAEMON in state.desired_daemons:
        yield from drain.plan_node_resumes(state.slurm, nodes, CLUSTER_DRAIN_REASON)
        yield from drain.plan_partition_resumes(state.slurm, state.record, DisruptionScope())


def _write_files(texts: dict[Path, str]) -> None:
    """Write each of `texts` to its path. An empty text removes the file."""
    for path, text in texts.items():
        if text:
            filesystem.write_file(path, text, 0o755 if path == TASK_PROLOG_PATH else 0o644)
        else:
            path.unlink(missing_ok=True)
