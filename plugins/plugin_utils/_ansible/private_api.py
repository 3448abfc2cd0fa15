"""Every interface of ansible-core that gpufleet's plugins use and that Ansible does not document.

pyproject.toml limits ansible-core to a tested minor release, and each function has a test that fails when it moves.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ansible import constants
from ansible._internal._datatag._tags import Origin
from ansible.playbook.task import Task
from ansible.plugins.action import ActionBase
from ansible.plugins.loader import module_loader


@dataclass(frozen=True)
class ValueOrigin:
    """Where a value was written, as far as Ansible knows."""

    path: str | None = None
    line: int | None = None


def get_value_origin(value: object) -> ValueOrigin | None:
    """Return the origin with which Ansible tagged `value`, if any."""
    origin = Origin.get_tag(value)
    return ValueOrigin(origin.path, origin.line_num) if origin else None


def get_inventory_groups(task: Task) -> dict[str, list[str]]:
    """Return the host names by group name in the inventory of `task`, regardless of --limit."""
    groups: dict[str, list[str]] = task.get_variable_manager()._inventory.get_groups_dict()
    return groups


def list_inventory_hosts(task: Task) -> list[str]:
    """Return the host names in the inventory of `task`, regardless of --limit."""
    return list(task.get_variable_manager()._inventory.hosts)


def get_task_variables(task: Task, host_name: str) -> dict[str, Any]:
    """Return the unevaluated variables that `task` would see on `host_name`."""
    manager = task.get_variable_manager()
    host = manager._inventory.get_host(host_name)
    # Without the host lists, Ansible lists all hosts again for each host, which takes minutes for ten thousand.
    variables: dict[str, Any] = manager.get_vars(
        play=task.get_play(), host=host, task=task, _hosts=[host_name], _hosts_all=[host_name]
    )
    return variables


def get_inventory_variables(hostvars: Any, host_name: str) -> dict[str, Any]:
    """Return the unevaluated variables of `host_name` in `hostvars`. Unlike a task's, they have no defaults."""
    variables: dict[str, Any] = hostvars.raw_get(host_name)
    return variables


def get_run_directory() -> Path:
    """Return the temporary directory that all workers of this run share, and that Ansible removes."""
    return Path(constants.DEFAULT_LOCAL_TMP)  # type: ignore[attr-defined]


def has_module(name: str) -> bool:
    """Return whether Ansible finds the module with the fully qualified `name`."""
    return bool(module_loader.has_plugin(name))


def is_pipelining_enabled(action: ActionBase) -> bool:
    """Return whether `action` would send a Python module through standard input, and not as a file."""
    return bool(action._is_pipelining_enabled("new"))


def run_remote_command(action: ActionBase, command: str) -> str:
    """Run the shell `command` on the host of `action` without privilege escalation, and return its output."""
    return str(action._low_level_execute_command(command, sudoable=False)["stdout"])


def upload_file(action: ActionBase, local_path: str, remote_path: str) -> None:
    """Copy `local_path` to `remote_path` on the host of `action`."""
    action._transfer_file(local_path, remote_path)
