"""Makes slurmctld use changed group memberships, without a restart that would reset its partitions."""

from __future__ import annotations

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ..._core.change import Change
from . import config_text
from .node import SlurmClient
from .record import SlurmRecord

GROUP_CACHE_SECONDS = 20  # GroupUpdateTime: how long slurmctld caches the supplementary groups that it gives to jobs


def plan_group_reload(slurm: SlurmClient, record: SlurmRecord, groups_digest: str) -> Iterator[Change]:
    """Yield a reload if `groups_digest` differs from the digest in `record`.

    The digest covers the declared memberships, not /etc/group: drift detection and check mode run before the
    accounts change.
    """
    if record.get("groups_digest", "") != groups_digest:
        yield Change("reload group memberships in slurmctld", partial(_reload_groups, slurm, record, groups_digest))


def _reload_groups(slurm: SlurmClient, record: SlurmRecord, groups_digest: str) -> None:
    # Setting AllowGroups rebuilds a partition's list of uids.
    for name, line in slurm.list_partitions().items():
        if (allowed_groups := config_text.get_value(line, "AllowGroups")) not in ("", "ALL"):
            slurm.update_partition(name, f"AllowGroups={allowed_groups}")
    # No command flushes the cache of supplementary groups, so wait until it has expired.
    age_seconds = max(0.0, time.time() - Path("/etc/group").stat().st_mtime)
    time.sleep(max(0.0, GROUP_CACHE_SECONDS + 1 - age_seconds))
    record.update(groups_digest=groups_digest)
