"""Stores the state of the Slurm configuration on the host."""

from __future__ import annotations

from typing import Any

from ..._facts.host_facts import RECORDS_DIRECTORY
from ..._utils import filesystem

RECORD_PATH = RECORDS_DIRECTORY / "slurm.json"


class SlurmRecord:
    """The host record at RECORD_PATH, which has these fields.

    config, daemons, node: the last committed slurm.conf, the daemons that gpufleet started, and the node name.
    previous, previous_daemons: the files and daemons to restore, from activation until commit or rollback.
    claimed: paths that did not exist before the packages were installed.
    reasons: the drain reason of each node, which Slurm may overwrite during a change.
    drained_partitions: the partitions that gpufleet drained.
    partition_states: the states that an admin set with scontrol, to set again after a restart.
    groups_digest: the digest of the declared group memberships that slurmctld has loaded.
    """

    def __init__(self) -> None:
        self._fields = filesystem.read_record(RECORD_PATH)

    def __contains__(self, name: str) -> bool:
        return name in self._fields

    def get(self, name: str, default: Any = None) -> Any:
        """Return the field `name`, or `default` if the record does not have it."""
        return self._fields.get(name, default)

    def update(self, **fields: Any) -> None:
        """Write `fields` to disk. A value of None removes its field."""
        self._fields = {name: value for name, value in (self._fields | fields).items() if value is not None}
        filesystem.write_record(RECORD_PATH, **self._fields)
