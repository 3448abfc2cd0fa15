"""Inspects existing hosts, and writes an inventory that describes them."""

import json
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from ansible_collections.gpufleet.stack.plugins.module_utils._diagnostics.host_inventory import HostInventory
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.serialization import deserialize
from ansible_collections.gpufleet.stack.plugins.plugin_utils._config.hardware import HardwareConfig
from ansible_collections.gpufleet.stack.plugins.plugin_utils._lock import LockStore
from ansible_collections.gpufleet.stack.plugins.plugin_utils._planner.hardware import resolve_hardware

from .._options import InventorySources, Options
from .._results import Result
from .._task_results import TaskResults, collect_task_results
from . import NewSite
from .declarations import render_group_declaration
from .grouping import group_hosts

UNREACHABLE_GROUP = "not_reached"

_LOCAL_CONNECTION_VARIABLES = {
    "ansible_connection": "local",
    "ansible_python_interpreter": "{{ ansible_playbook_python }}",
}
_HOST_PATTERN = re.compile(
    r"(?:(?P<user>\w[\w.-]*)@)?(?P<name>\w(?:[\w.-]|\[\d+:\d+\])*)(?::(?P<port>\d{1,5}))?", re.ASCII
)


def adopt_hosts(directory: Path, names: Sequence[str], inventory: InventorySources, options: Options) -> NewSite:
    """Inspect the hosts `names`, and write their inventory, group variables and hardware lock to `directory`.

    If `inventory` is set, `names` are patterns for it.
    """
    try:
        result, task_results = _inspect_hosts(names, inventory, options)
    except ValueError as error:
        return NewSite("invalid", errors=(str(error),))
    inventories = {
        name: deserialize(HostInventory, task_result["holdings"])
        for name, task_result in task_results.items()
        if "holdings" in task_result
    }
    if result.status not in ("ok", "failed") or not inventories:
        return NewSite(**vars(replace(result, errors=result.errors or ("No host answered, so nothing was written.",))))
    groups = group_hosts(inventories)
    contents = {
        f"group_vars/{name}.yml": render_group_declaration([inventories[host] for host in hosts])
        for name, hosts in groups.items()
    }
    if unreachable_hosts := tuple(name for name in result.hosts if name not in inventories):
        groups[UNREACHABLE_GROUP] = unreachable_hosts
    contents["hosts.yml"] = _render_inventory(
        groups, {name: task_results.get(name, {}).get("way_in", {}) for name in result.hosts}
    )
    for name, content in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(content, encoding="utf-8")
    hardware_by_host = {
        name: hardware
        for name, host_inventory in inventories.items()
        if (hardware := resolve_hardware(HardwareConfig(), host_inventory.facts, None))
    }
    # For offline plans, and so that a missing GPU is detected.
    LockStore(directory / "locks", inventory_files=[directory / "hosts.yml"]).save_files(hardware_by_host)
    files = (*(directory / name for name in contents), *(directory / "locks").iterdir())
    return NewSite(**vars(result), files=tuple(map(str, files)), groups=groups)


def _inspect_hosts(names: Sequence[str], inventory: InventorySources, options: Options) -> tuple[Result, TaskResults]:
    if inventory:
        limit = ",".join(names) or options.get("limit")
        return collect_task_results("holdings", "holdings", inventory, options | Options(limit=limit))
    if all(Path(name).is_file() or ("/" in name and Path(name).is_dir()) for name in names):
        return collect_task_results("holdings", "holdings", names, options)
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump({"all": {"hosts": dict(_parse_hosts(names))}}, file)
        file.flush()
        return collect_task_results("holdings", "holdings", file.name, options)


def _parse_hosts(names: Sequence[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    for text in (word for name in names for word in name.replace(",", " ").split()):
        if not (match := _HOST_PATTERN.fullmatch(text)):
            raise ValueError(f"Invalid host {text!r}: expected an inventory, or gpu1, admin@gpu1:22 or gpu[01:08].")
        ssh_variables = {"ansible_user": match["user"], "ansible_port": match["port"] and int(match["port"])}
        variables = {key: value for key, value in ssh_variables.items() if value}
        yield match["name"], _LOCAL_CONNECTION_VARIABLES if text == "localhost" else variables


def _render_inventory(groups: Mapping[str, Sequence[str]], variables_by_host: Mapping[str, Mapping[str, Any]]) -> str:
    """Return the YAML inventory of `groups`. Connection variables that all hosts share are set once, under `all`."""
    first, *rest = variables_by_host.values()
    common_variables = {name: value for name, value in first.items() if all(other.get(name) == value for other in rest)}
    host_variables = {
        host: {name: value for name, value in variables.items() if name not in common_variables}
        for host, variables in variables_by_host.items()
    }
    document: dict[str, Any] = {"all": {"vars": common_variables}} if common_variables else {}
    document |= {name: {"hosts": {host: host_variables[host] for host in hosts}} for name, hosts in groups.items()}
    return yaml.safe_dump(document, explicit_start=True, sort_keys=False, allow_unicode=True, width=120)
