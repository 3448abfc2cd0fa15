"""Renders the declaration of a group of existing hosts.

Variables that match the hosts' current state are active. Variables that would change the hosts are commented out.
"""

import json
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import yaml

from ansible_collections.gpufleet.stack.plugins.module_utils._diagnostics.host_inventory import HostInventory
from ansible_collections.gpufleet.stack.plugins.plugin_utils._compatibility import load_tables
from ansible_collections.gpufleet.stack.plugins.plugin_utils._config.base import VARIABLE_PREFIX
from ansible_collections.gpufleet.stack.plugins.plugin_utils._config.issues import DeclarationError
from ansible_collections.gpufleet.stack.plugins.plugin_utils._planner.declaration_reader import read_declaration

from .grouping import get_effective_driver


@dataclass(frozen=True)
class _VariableEntry:
    variable: str
    value: Any
    comment: str
    is_active: bool = False

    def __str__(self) -> str:
        text = yaml.safe_dump(
            {VARIABLE_PREFIX + self.variable: self.value}, default_flow_style=None, sort_keys=False, width=120
        )
        text = text.replace("\n- ", "\n  - ")
        if text.startswith("{"):  # PyYAML uses flow style for a mapping that has only a scalar
            text = f"{VARIABLE_PREFIX}{self.variable}: {self.value}\n"
        return _format_comment(self.comment) + (text if self.is_active else textwrap.indent(text, "#"))


def render_group_declaration(hosts: Sequence[HostInventory]) -> str:
    """Return the content of the group_vars file for the equivalent `hosts`."""
    facts, driver = hosts[0].facts, get_effective_driver(hosts[0])
    counts = Counter(map(load_tables().get_gpu_name, facts.gpus))
    gpus = [f"{count} x {name}" for name, count in counts.items()] or ["no GPU"]
    properties = [facts.os, facts.arch, *gpus, *([f"driver {driver.version}"] if driver else [])]
    entries = [*_list_system_scope_entries(hosts)] if hosts[0].can_become else [_USER_SCOPE_ENTRY]
    entries += _list_scope_independent_entries(hosts)
    blocks = [str(entry) for entry in entries if _is_valid_variable(entry.variable, entry.value)]
    return "\n".join(["---\n" + _format_comment(f"Found: {', '.join(properties)}."), *blocks])


_USER_SCOPE_ENTRY = _VariableEntry("scope", "user", "This account has no root here. Software goes to ~/gpufleet.", True)


def _list_system_scope_entries(hosts: Sequence[HostInventory]) -> Iterator[_VariableEntry]:
    first_host, driver = hosts[0], get_effective_driver(hosts[0])
    yield _VariableEntry("scope", "system", "Software goes to /opt/gpufleet.", True)
    if driver:
        comment = (
            "The driver is checked, and a host that differs is reported. Without `managed: false`, gpufleet also "
            "holds its packages, blocks nouveau, prepares the GPUs at each boot, and can upgrade it."
        )
        module_type_field = {"kernel_modules": driver.kernel_module_type} if driver.kernel_module_type else {}
        yield _VariableEntry(
            "driver", {"version": driver.version, **module_type_field, "managed": False}, comment, True
        )
    elif first_host.facts.gpus:
        yield _VariableEntry("driver", {}, "There is no driver. This would install the one that fits best.")
    if first_host.mig_layout and all(host.mig_layout == first_host.mig_layout for host in hosts):
        yield _VariableEntry(
            "gpu", {"mig": dict(Counter(first_host.mig_layout))}, "This would restore the MIG layout at each boot."
        )
    yield from _describe_users(hosts)
    if all("dockerd" in host.facts.executables for host in hosts):
        yield _VariableEntry(
            "docker", {}, "Docker is installed. This would add Compose and NVIDIA's runtime where they are missing."
        )


def _describe_users(hosts: Sequence[HostInventory]) -> Iterator[_VariableEntry]:
    """Yield the accounts that have the same uid and state on all `hosts`, as a comment if a state is unknown."""
    mappings = [
        {
            name: {"name": name, "uid": uid, **({"state": "locked"} if name in (host.locked_users or ()) else {})}
            for name, uid in host.users.items()
        }
        for host in hosts
    ]
    if users := [user for _, user in _find_common_items(mappings) if _is_valid_variable("users", [user])]:
        unique_users = list({user["uid"]: user for user in reversed(users)}.values())[::-1]
        comment = "The local accounts that all of these hosts have, with the same uid."
        is_state_known = all(host.locked_users is not None for host in hosts)
        if not is_state_known:
            comment += (
                " Reading which of them are locked needs sudo without a password. Add `state: locked` to those "
                "before you uncomment this, or the next run unlocks them."
            )
        yield _VariableEntry("users", unique_users, comment, is_state_known)


def _list_scope_independent_entries(hosts: Sequence[HostInventory]) -> Iterator[_VariableEntry]:
    toolkits = [
        {"version": version, "path": path} for version, path in _find_common_items([host.toolkits for host in hosts])
    ]
    if toolkits := [toolkit for toolkit in toolkits if _is_valid_variable("cuda", [toolkit])]:
        yield _VariableEntry(
            "cuda", toolkits, "These toolkits are installed. This would add a module for each, without changing it."
        )
    if (cluster := hosts[0].slurm_cluster) and all(host.slurm_cluster == cluster for host in hosts):
        comment = "Slurm is installed. This would add job scripts and commands for its users, without changing it."
        yield _VariableEntry("slurm", {"managed": False, "cluster": cluster}, comment)


def _find_common_items(mappings: Sequence[Mapping[str, Any]]) -> list[tuple[str, Any]]:
    return [
        (key, value) for key, value in mappings[0].items() if all(mapping.get(key) == value for mapping in mappings)
    ]


def _is_valid_variable(variable: str, value: Any) -> bool:
    """Return whether `value`, which a host reported, is valid for `variable` and contains no Jinja delimiter."""
    try:
        read_declaration({VARIABLE_PREFIX + variable: value}, ".")
    except DeclarationError:
        return False
    return not any(delimiter in json.dumps(value) for delimiter in ("{{", "{%", "{#"))


def _format_comment(text: str) -> str:
    printable = "".join(character if character.isprintable() else " " for character in text)
    return textwrap.fill(printable, 120, initial_indent="# ", subsequent_indent="# ") + "\n"
