"""Parses, merges and compares the text of slurm.conf.

The key of a line is the name of its setting, or the first word of a node or partition line, such as "NodeName=gpu2".
"""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass

MANAGED_HEADER = "# Written by gpufleet."
NODE_LINE_PREFIX = "NodeName="
PARTITION_LINE_PREFIX = "PartitionName="
CONTROLLER_HOST_KEY = "SlurmctldHost"

_HOST_SETTINGS = ("proctracktype", "taskplugin", "taskprolog")  # depend on the cgroups and GPUs of each host
_NON_DISRUPTIVE_PREFIXES = ("NodeAddr=", "NodeHostname=", "Features=")
_DISRUPTIVE_SETTINGS = (  # jobs cannot be recovered across a change to one of these
    "AuthType ClusterName CredType GresTypes JobAcctGatherType JobContainerType ProctrackType SelectType "
    "SelectTypeParameters SlurmctldHost SlurmctldPort SlurmdPort SlurmdSpoolDir SlurmUser StateSaveLocation "
    "SwitchType TaskPlugin"
)


@dataclass(frozen=True)
class DisruptionScope:
    """The part of a cluster in which a change could end jobs. An empty scope is false."""

    is_cluster_wide: bool = False
    nodes: tuple[str, ...] = ()
    partitions: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return self.is_cluster_wide or bool(self.nodes or self.partitions)

    def includes_partition(self, name: str) -> bool:
        """Return whether the change could end jobs in the partition `name`."""
        return self.is_cluster_wide or name in self.partitions


def index_lines(text: str) -> dict[str, str]:
    """Return the lines of `text` by key, without comments and blank lines."""
    return {_get_line_key(line): line for line in text.splitlines() if line.strip() and not line.startswith("#")}


def replace_lines(text: str, source_text: str, keys: Collection[str]) -> str:
    """Return `text` with its line for each of `keys` replaced by that of `source_text`, where both have one."""
    replacements = {key: line for key, line in index_lines(source_text).items() if key in keys}
    return "".join(f"{replacements.get(_get_line_key(line), line)}\n" for line in text.splitlines())


def get_shared_text(text: str) -> str:
    """Return `text` without the settings that may differ between the hosts of a cluster."""
    return "".join(f"{line}\n" for line in text.splitlines() if _get_line_key(line).lower() not in _HOST_SETTINGS)


def get_value(text: str, key: str) -> str:
    """Return the first value of `key` in `text`, which is a whole file or one line. Keys are case-insensitive."""
    match = re.search(rf'(?im)(?:^| ){key}=(?:"([^"]*)"|(\S*))', text)
    return (match[1] or match[2] or "").replace("\\#", "#") if match else ""


def compute_disruption_scope(old_text: str, new_text: str) -> DisruptionScope:
    """Return where a change from `old_text` to `new_text` could end jobs: everywhere if `old_text` is unmanaged."""
    if old_text and not old_text.startswith(MANAGED_HEADER):
        return DisruptionScope(is_cluster_wide=True)
    old_lines, new_lines = index_lines(old_text), index_lines(new_text)
    changed_keys = {
        key
        for key in {*old_lines, *new_lines}
        if _normalize_line(old_lines.get(key, "")) != _normalize_line(new_lines.get(key, ""))
    }
    has_disruptive_setting = not set(map(str.lower, changed_keys)).isdisjoint(_DISRUPTIVE_SETTINGS.lower().split())
    return DisruptionScope(
        is_cluster_wide=bool(old_lines) and has_disruptive_setting,
        nodes=_extract_names(NODE_LINE_PREFIX, changed_keys.intersection(old_lines)),
        partitions=_extract_names(PARTITION_LINE_PREFIX, changed_keys.difference(new_lines)),
    )


def _get_line_key(line: str) -> str:
    if line.startswith((NODE_LINE_PREFIX, PARTITION_LINE_PREFIX)):
        return line.split()[0]
    return line.partition("=")[0].strip()


def _normalize_line(line: str) -> list[str]:
    """Return the tokens of `line` without addresses and features, which can change while a job runs."""
    return [token.partition("(")[0] for token in line.split() if not token.startswith(_NON_DISRUPTIVE_PREFIXES)]


def _extract_names(prefix: str, keys: Collection[str]) -> tuple[str, ...]:
    return tuple(sorted(key.removeprefix(prefix) for key in keys if key.startswith(prefix)))
