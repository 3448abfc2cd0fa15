"""Defines `gpufleet_slurm`: a cluster and its partitions."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from ipaddress import IPv4Network
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from ..._config import scalars
from ..._config.issues import ValidationIssue, find_duplicate_values, format_suggestion
from ..._config.model import ConfigModel
from ..._config.scalars import OneOrMany
from ..._config.targets import TargetedItemConfig
from ..gpu.config import GpuConfig
from ..users.config import UsersConfig
from . import config_keys

_DURATION_PATTERN = re.compile(r"(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d)")
_RESERVED_KEYS = {"clustername", "slurmctldhost", "controlmachine", "nodename", "partitionname", "nodes", "default"}


def parse_duration_seconds(duration: str) -> int:
    """Return the number of seconds in `duration`, which has the format `[days-]hours:minutes:seconds`."""
    match = _DURATION_PATTERN.fullmatch(duration)
    if not match:
        raise ValueError(f'{duration!r} is not a duration. Write it in quotes, like "02:30:00" or "3-00:00:00".')
    days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def _validate_duration(value: Any) -> Any:
    """Return `value` if it is a duration string. YAML reads 2:30:00 as 9000, which Slurm would read as minutes."""
    if not isinstance(value, str):
        raise ValueError(f'YAML read the number {value}, whose unit is unclear. Quote it, like "02:30:00".')
    parse_duration_seconds(value.strip())
    return value.strip()


def _validate_slurm_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", text) or text.upper() in ("DEFAULT", "ALL"):
        raise ValueError(f"{text!r} is not allowed here. Use letters, digits and _ . -, but not DEFAULT or ALL.")
    return text


def _normalize_setting_value(value: Any) -> Any:
    if isinstance(value, bool):
        return "YES" if value else "NO"
    text = ",".join(map(str, value)) if isinstance(value, list) else str(value).strip()
    if isinstance(value, dict) or value is None or re.search(r'[\x00-\x1f"\\]', text) or not text:
        raise ValueError("Give one line of text, with no quotation mark or backslash in it.")
    return text


def _validate_settings(settings: Any) -> Any:
    for key, value in settings.items() if isinstance(settings, dict) else ():
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*", str(key)):
            raise ValueError(f"{key!r} is not the name of a setting. Write it as slurm.conf does, like MaxJobCount.")
        if key.lower() in _RESERVED_KEYS:
            raise ValueError(f"gpufleet writes {key} from the inventory. Remove it.")
        if key.lower() in ("maxtime", "defaulttime") and not isinstance(value, str):
            _validate_duration(value)
    return settings


SlurmName = Annotated[str, AfterValidator(_validate_slurm_name)]
Duration = Annotated[str, BeforeValidator(_validate_duration)]
PositiveInt = Annotated[int, Field(ge=1)]
SlurmConfOptions = Annotated[
    dict[str, Annotated[str, BeforeValidator(_normalize_setting_value)]], BeforeValidator(_validate_settings)
]
ClusterSettings = Annotated[SlurmConfOptions, AfterValidator(config_keys.validate_cluster_keys)]
PartitionSettings = Annotated[SlurmConfOptions, AfterValidator(config_keys.validate_partition_keys)]


@dataclass(frozen=True)
class SlurmTool:
    """Identifies a tool for a cluster's users that is installed in the prefix."""

    name: str


COMMANDS_TOOL, NODESET_TOOL = SlurmTool("commands"), SlurmTool("nodeset")


class PartitionConfig(TargetedItemConfig):
    """Declares one partition."""

    name: SlurmName
    """The name for `sbatch -p`."""
    group: scalars.InventoryName | None = None
    """The inventory group of its nodes."""
    targets: OneOrMany[scalars.InventoryName] = ()
    """Names from `gpufleet_targets` that describe its nodes. In a managed cluster each needs a `group`."""
    default: bool = False
    """Runs the jobs that name no partition. If no partition sets this, the first is the default."""
    max_time: Duration | None = None
    """The maximum time limit of a job, like `"2-00:00:00"`."""
    max_nodes: PositiveInt | None = None
    """The maximum number of nodes that a job may request."""
    settings: PartitionSettings = Field(default={})
    """Additional keys for its line in `slurm.conf`, like `{AllowGroups: vision}`."""


class SlurmSettings(ConfigModel):
    """Declares one cluster."""

    managed: bool = True
    """`false` describes a cluster that someone else runs. It needs no root, and installs jobs and users' commands."""
    cluster: SlurmName = "cluster"
    """The cluster's name."""
    controller: scalars.InventoryName | None = None
    """The host that runs `slurmctld`. A managed cluster needs one."""
    partitions: OneOrMany[PartitionConfig] = ()
    """The partitions, whose hosts are the compute nodes. Any other host that has this variable can submit jobs."""
    network: IPv4Network | None = None
    """The network that the daemons communicate on, like `10.1.0.0/16`. Defaults to the one that most hosts share."""
    cgroups: bool | None = None
    """Confines jobs to their cores, memory and GPUs. Defaults to true on each node whose cgroups support it."""
    settings: ClusterSettings = Field(default={})
    """Additional keys for `slurm.conf`. They override those that gpufleet generates."""
    take_over: bool = False
    """Replaces a configuration or a node's munge key that gpufleet did not create, and keeps a backup."""
    nodeset: bool | None = None
    """Installs ClusterShell's `nodeset`. Defaults to true in a managed cluster."""

    @property
    def default_partition(self) -> PartitionConfig | None:
        """Return the partition that has `default`, or else the first."""
        return max(self.partitions, key=lambda partition: partition.default, default=None)

    def find_partition(self, name: str | None) -> PartitionConfig | None:
        """Return the partition called `name`, or the default partition if `name` is None."""
        if not name:
            return self.default_partition
        return next((partition for partition in self.partitions if partition.name == name), None)


class SlurmConfig(UsersConfig, GpuConfig):
    """Defines the variables of the role slurm."""

    slurm: SlurmSettings | None = None
    """The Slurm cluster that this host belongs to, or submits to."""

    @property
    def slurm_tools(self) -> tuple[SlurmTool, ...]:
        """Return the tools for the prefix. System scope uses /usr/local/bin, and a managed cluster OS packages."""
        if not self.slurm or self.slurm.managed:
            return ()
        conditions = {COMMANDS_TOOL: self.scope == "user", NODESET_TOOL: self.slurm.nodeset}
        return tuple(tool for tool, is_needed in conditions.items() if is_needed)


def list_partition_groups(partition: PartitionConfig, config: SlurmConfig) -> tuple[str, ...]:
    """Return the inventory groups with the nodes of `partition`, including those of its targets in `config`."""
    target_groups = (target.group for target in config.targets if target.name in partition.targets)
    return tuple(filter(None, (partition.group, *target_groups)))


def validate_slurm(config: SlurmConfig) -> Iterator[ValidationIssue]:
    """Yield the issues in the cluster and the partitions of `config`."""
    if not (slurm := config.slurm):
        return
    if slurm.managed and config.scope == "user":
        yield ValidationIssue(("slurm",), "Running Slurm needs root, and gpufleet_scope is user. Set managed: false.")
    elif slurm.managed and not slurm.controller:
        yield ValidationIssue(("slurm",), "No host runs slurmctld. Name one as controller, or set managed: false.")
    elif slurm.managed and not slurm.partitions:
        yield ValidationIssue(("slurm",), "The cluster has no nodes. Give it partitions, each with a group.")
    partitions = {("slurm", "partitions", index): partition for index, partition in enumerate(slurm.partitions)}
    yield from find_duplicate_values(((*path, "name"), partition.name) for path, partition in partitions.items())
    for path in [path for path, partition in partitions.items() if partition.default][1:]:
        yield ValidationIssue((*path, "default"), "Only one partition can be the default. Choose one.")
    for path, partition in partitions.items():
        for message in _validate_partition(partition, slurm, config):
            yield ValidationIssue(path, message)


def _validate_partition(partition: PartitionConfig, slurm: SlurmSettings, config: SlurmConfig) -> Iterator[str]:
    targets = {target.name: target for target in config.targets}
    for name in partition.targets:
        if name not in targets:
            fix = format_suggestion(name, targets) if targets else "Declare it there."
            yield f"gpufleet_targets has no {name!r}. {fix}"
        elif slurm.managed and not targets[name].group:
            yield f"The target {name} has no hosts to be nodes. Give it a group, or set managed: false."
    if slurm.managed and not (partition.group or partition.targets):
        yield f"The partition {partition.name} has no nodes. Give it a group, or targets."
