"""The API functions that run a playbook. The command line calls them."""

import re
from collections.abc import Sequence
from typing import Unpack

lazy from ansible_collections.gpufleet.stack.plugins.plugin_utils._feature_registry import FEATURES

from ._options import InventorySources, Options
from ._results import Result
lazy from ._runner import run_playbook  # importing ansible-runner takes longer than all of `gpufleet check`


def apply(
    inventory: InventorySources = None, *, check: bool = False, tags: Sequence[str] = (), **options: Unpack[Options]
) -> Result:
    """Make the hosts of `inventory` match their declarations, as `ansible-playbook site.yml` does.

    With `check`, only report the changes. `tags` limits the run to those roles.
    """
    names = [name for tag in _to_list(tags) for name in tag.split(",")]
    if names and (unknown_tags := set(names).difference(roles := _list_site_roles())):
        message = f"The site has no role {unknown_tags.pop()}. The tags are {', '.join(roles)}."
        return Result("invalid", errors=(message,))
    arguments = [*(["--check"] if check else []), *(f"--tags={name}" for name in names)]
    return run_playbook("site", inventory, arguments, options)


def plan(inventory: InventorySources = None, *, offline: bool = False, **options: Unpack[Options]) -> Result:
    """Report the findings and pending changes for `inventory`, and write nothing. With `offline`, contact nothing."""
    return run_playbook("offline" if offline else "plan", inventory, ["--check"], options)


def lock(
    inventory: InventorySources = None, *, update: bool | Sequence[str] = False, **options: Unpack[Options]
) -> Result:
    """Write the missing or stale locks of `inventory`. `update` solves all locks again, or those that it names."""
    names = (["*"] if update else []) if isinstance(update, bool) else _to_list(update)
    options["variables"] = {**options.get("variables", {}), "preflight_locking": True, "preflight_update": names}
    return run_playbook("plan", inventory, ["--skip-tags=survey"], options)


def upgrade(
    inventory: InventorySources = None,
    *,
    check: bool = False,
    batch: int | str | None = None,
    wait: float | None = None,
    **options: Unpack[Options],
) -> Result:
    """Apply the changes that need an idle host: drain, change, reboot, verify and resume, one batch at a time.

    `batch` is a number of hosts or a percentage such as "10%". `wait` is the timeout for each host's jobs, in minutes.
    """
    if batch is not None and not re.fullmatch(r"[1-9]\d*%?", str(batch)):
        message = f"Invalid batch {batch!r}: expected a positive integer or a percentage such as '10%'."
        return Result("invalid", errors=(message,))
    variables = {name: value for name, value in (("upgrade_batch", batch), ("upgrade_wait", wait)) if value is not None}
    options["variables"] = {**options.get("variables", {}), **variables}
    return run_playbook("upgrade", inventory, ["--check"] if check else [], options)


def rollback(inventory: InventorySources, what: str, *, check: bool = False, **options: Unpack[Options]) -> Result:
    """Restore the previous generation and lock of the environment `what`, which has the form `env:NAME`."""
    if not re.fullmatch(r"env:\w[\w.+/-]*", what):
        return Result("invalid", errors=(f"{what!r} cannot be rolled back. Name an environment, like env:vision.",))
    options["variables"] = {**options.get("variables", {}), "rollback_env": what.removeprefix("env:")}
    return run_playbook("rollback", inventory, ["--skip-tags=survey", *(["--check"] if check else [])], options)


def prune(
    inventory: InventorySources = None, *, days: int = 30, check: bool = False, **options: Unpack[Options]
) -> Result:
    """Remove the generations and images that were retired more than `days` days ago."""
    if days < 0:
        return Result("invalid", errors=(f"Invalid number of days {days}: expected 0 or more.",))
    options["variables"] = {**options.get("variables", {}), "prune_days": days}
    return run_playbook("prune", inventory, ["--skip-tags=survey", *(["--check"] if check else [])], options)


def _list_site_roles() -> list[str]:
    return sorted(feature.role_name for feature in FEATURES if not feature.has_own_playbook)


def _to_list(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)
