"""Runs one step of a Slurm change on one host, and shares the host's state with the rest of its cluster."""

import base64
import json
from dataclasses import dataclass, replace
from typing import Any, Literal, override

from ..module_utils._utils.formatting import format_truncated_list
from ..plugin_utils._ansible.topics import HOST_DRIFT, SLURM_ROLLOUT
from ..plugin_utils._features.slurm import rollout
from ..plugin_utils._features.slurm.rollout import HostRollout
from . import converge

_UNCHANGED: dict[str, Any] = {"changed": False, "changes": []}


@dataclass(frozen=True)
class SlurmRolloutOptions:
    slurm: dict[str, Any]
    """As O(gpufleet.stack.slurm#module:slurm)."""
    step: Literal["prepare", "activate", "decide", "finish"]
    """V(prepare) installs the packages, validates C(slurm.conf), and looks for jobs that the change could end.
    V(activate) writes the files and restarts the daemons, on the controller first.
    V(decide), on the controller, chooses between commit and rollback.
    V(finish) commits or rolls back, on the controller last, which then resumes the nodes.
    """
    controller: str
    """The inventory name of the host that runs slurmctld."""
    controller_record: str = ""
    """The controller's C(/var/lib/gpufleet/slurm.json) in base64, for a run that does not change that host."""


class ActionModule(converge.ActionModule):
    options_type = SlurmRolloutOptions

    @override
    def call_module(self, module_name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """Replace the single module call of `converge` with those of the requested step."""
        options = self.parse_options(SlurmRolloutOptions, "site")
        self._host_settings, self._host_spec = arguments["site"], arguments["slurm"]
        self._controller, self._controller_record = options.controller, options.controller_record
        is_controller = self.host_name == self._controller
        match options.step:
            case "prepare":
                return self._prepare_rollout()
            case "activate":
                return self._activate_controller() if is_controller else self._activate_peer()
            case "decide":
                return self._choose_outcome()
            case _:
                return self._finish_rollout()

    def _prepare_rollout(self) -> dict[str, Any]:
        SLURM_ROLLOUT.save_value(self.host_name, None)
        result = self._run_step("prepare")
        if result.get("failed"):
            return result
        status = self._get_status()
        if status.get("failed"):
            return result | {"failed": True, "msg": status["msg"]}
        self._save_state(HostRollout("prepared", status["wait_reason"], bool(status["committed_config"])))
        return result

    def _activate_controller(self) -> dict[str, Any]:
        peers = self._load_peers()
        absent_hosts = rollout.find_absent_hosts(peers)
        status = self._get_status(absent_hosts=absent_hosts)
        if status.get("failed"):
            return status
        wait_reason = (
            (status["wait_reason"] or rollout.get_peer_wait_reason(peers)) if status["changes_cluster"] else ""
        )
        failure = f"{self.host_name} could not activate it. Correct that error, and run again."
        state = HostRollout("activating", failure, bool(status["committed_config"]), status["committed_config"])
        # This state stays if the activation fails.
        self._save_state(replace(state, outcome="rollback", failed_hosts=(self.host_name,)))
        result = self._run_step("activate", wait_reason=wait_reason, absent_hosts=absent_hosts)
        if result.get("failed"):
            return result
        state = replace(state, stage="activated", wait_reason=wait_reason)
        if not wait_reason:
            state = replace(state, config=status["desired_config"], changes_cluster=status["changes_cluster"])
        self._save_state(state)
        return result

    def _activate_peer(self) -> dict[str, Any]:
        state = _load_state(self.host_name) or HostRollout("prepared")
        self._save_state(replace(state, stage="activating"))
        result = self._run_step("activate", **self._get_controller_state())
        if not result.get("failed"):
            self._save_state(replace(state, stage="activated"))
        elif not self._run_step("rollback", **self._get_controller_state()).get("failed"):  # its module may have died
            self._save_state(replace(state, stage="restored"))
        return result

    def _choose_outcome(self) -> dict[str, Any]:
        state = _load_state(self.host_name)
        if state and state.changes_cluster:
            failed_hosts = tuple(rollout.find_failed_hosts(self._load_peers())) if state.is_configured else ()
            self._save_state(
                replace(state, outcome="rollback" if failed_hosts else "commit", failed_hosts=failed_hosts)
            )
        return dict(_UNCHANGED)

    def _finish_rollout(self) -> dict[str, Any]:
        """Commit or roll back. Only activation reports a change, so that check mode predicts the same list."""
        state, controller = _load_state(self.host_name), _load_state(self._controller) or HostRollout("converged")
        if self._task.check_mode or not state:
            return dict(_UNCHANGED)
        outcome = controller.outcome or "commit"
        if self.host_name != self._controller:
            result = self._run_step(outcome, **self._get_controller_state())
        elif state.changes_cluster:
            stale_hosts = rollout.find_stale_hosts(self._load_peers(), outcome) if state.is_configured else []
            result = self._run_step(outcome, absent_hosts=stale_hosts)
        elif state.wait_reason and outcome == "commit":
            return dict(_UNCHANGED)  # an interrupted change stays uncommitted until it can reach all hosts
        else:
            result = self._run_step(outcome)
        if result.get("failed"):
            return result
        self._save_state(replace(state, stage="finished"))
        if controller.outcome == "rollback" and result["changed"]:
            names = format_truncated_list(controller.failed_hosts)
            return {"failed": True, "msg": f"Slurm's previous configuration was restored, since {names} failed."}
        return _UNCHANGED | {"notices": result["notices"]}

    def _get_controller_state(self) -> dict[str, str]:
        """Return the slurm.conf that slurmctld runs: as activated in this run, or else from its host record."""
        state = _load_state(self._controller)
        if state and state.config is not None:
            return {"controller_config": state.config, "wait_reason": state.wait_reason}
        record = json.loads(base64.b64decode(self._controller_record) or "{}")
        return {"controller_config": "" if "previous" in record else record.get("config", "")}

    def _get_status(self, **step: Any) -> dict[str, Any]:
        return self._call_step_module("gpufleet.stack.slurm_rollout", {"name": "prepare", **step})

    def _run_step(self, name: str, **step: Any) -> dict[str, Any]:
        return self._call_step_module("gpufleet.stack.slurm", {"name": name, **step})

    def _call_step_module(self, module_name: str, step: dict[str, Any]) -> dict[str, Any]:
        return super().call_module(
            module_name, {"site": self._host_settings, "slurm": {**self._host_spec, "step": step}}
        )

    def _load_peers(self) -> rollout.PeerRollouts:
        return {name: _load_state(name) for name in self._host_spec["peers"]}

    def _save_state(self, state: HostRollout) -> None:
        SLURM_ROLLOUT.save_value(self.host_name, state)


def _load_state(host_name: str) -> HostRollout | None:
    if state := SLURM_ROLLOUT.load_value(host_name):
        return state
    drift = HOST_DRIFT.load_value(host_name)
    return HostRollout("converged") if drift and "slurm" not in drift.pending_modules else None
