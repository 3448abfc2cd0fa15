"""Plans the resource of the role grants, and rejects a checkout that is older than the access that a host has received.

It needs only declarations and facts, so access can be revoked even if the rest of the plan fails.
"""

import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, cast

from ....module_utils._facts.host_facts import HostFacts
from ....module_utils._resources.grants.resource import GrantSpec
from ....module_utils._utils.serialization import serialize
from ..._feature_api.host_settings import get_declared_prefix
from ..._findings import Finding
from ..._lock.access import GRANTS_FILE, AccessLockStore, GrantsFile
from ..docker_users.planner import build_docker_users
from ..ngc.planner import build_registry_credentials
from ..users.gids import allocate_gids, check_gids
from ..users.planner import build_accounts
from .config import GrantsConfig

_UPDATE_GRANTS = "grants"
_OUTDATED_CHECKOUT_CODE = "checkout-outdated"
_INVENTORY_CONFLICT_CODE = "grants-of-other-inventory"
_UPDATE_GRANTS_COMMAND = "`gpufleet lock --update grants`"


@dataclass(frozen=True)
class DeclaredAccess:
    """Holds the access that one declaration grants."""

    spec: GrantSpec
    declares_users: bool

    @cached_property
    def serialized_spec(self) -> dict[str, Any]:
        """Return `spec` as module arguments."""
        return cast(dict[str, Any], serialize(self.spec))

    @cached_property
    def digest(self) -> str:
        """Return a hash of who has which access. It covers no secret."""
        accounts = [replace(account, uid=None) for account in self.spec.accounts]
        inputs = (accounts, self.spec.registry_credentials, self.spec.docker_users.rootless)
        return _hash_text(json.dumps(serialize(inputs)))


class AccessPlanner:
    """Plans access for the hosts of one lock directory. That directory's id and an inventory file identify a site."""

    def __init__(
        self,
        declarations: Mapping[str, GrantsConfig],
        facts_by_host: Mapping[str, HostFacts],
        inventory_files: Mapping[str, Collection[Path]],
        locks: AccessLockStore,
        *,
        update: Collection[str] = (),
    ) -> None:
        """Record the revision and the gids of `declarations` in `locks`, and check them against `facts_by_host`.

        `inventory_files` maps each host to the files that define it. It is empty for a role that is used alone.
        With `grants` in `update`, the declared access supersedes every revision that the hosts have received.
        With `site:ID`, it takes over the grants of that site.
        """
        self._declarations = declarations
        self._facts_by_host = facts_by_host
        self.locks = locks
        self._access_by_host = _build_access_by_host(declarations)
        get_relative_path = cache(lambda path: os.path.relpath(path, locks.directory))
        self._inventory_paths = {
            host: min(map(get_relative_path, inventory_files[host]), default="")
            for host in self._access_by_host.keys() & inventory_files.keys()
        }
        self._current_paths = set(self._inventory_paths.values())
        self._cluster_users = _list_cluster_users(declarations)
        site_updates = (f"site:{site_id}" for facts in facts_by_host.values() for site_id in facts.revisions)
        self.updates = {_UPDATE_GRANTS, *site_updates}.intersection(update)
        self._lock_revision()
        self.gids = allocate_gids(declarations, facts_by_host, locks.groups.gids)
        locks.lock_gids(self.gids)
        self.findings: dict[str, list[Finding]] = {}
        for host, finding in (*self._check_revisions(), *check_gids(declarations, facts_by_host, self.gids)):
            self.findings.setdefault(host, []).append(finding)

    def build_grant_specs(self, *, is_lock_saved: bool) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yield each probed host with its serialized `GrantSpec`, or nothing if the checkout is outdated.

        Unless `is_lock_saved`, the specs have the stored revision, because no checkout would ever have the new one.
        """
        error_codes = {
            finding.code for findings in self.findings.values() for finding in findings if finding.severity == "error"
        }
        if error_codes & {_OUTDATED_CHECKOUT_CODE, _INVENTORY_CONFLICT_CODE}:
            return
        grants = self.locks.grants if is_lock_saved else self.locks.stored_grants
        for host in self._access_by_host.keys() & self._facts_by_host.keys():
            access = self._access_by_host[host]
            spec = access.serialized_spec | {"cluster_users": self._cluster_users.get(host, [])}
            if host in self._inventory_paths and access.declares_users and grants.lock_id:
                site_id = f"{grants.lock_id}:{self._inventory_paths[host]}"
                known_site_ids = {*self._list_site_ids(host, grants.lock_id), *grants.merged_site_ids}
                spec |= {
                    "site_id": site_id,
                    "former_site_ids": sorted(known_site_ids - {site_id}),
                    "revision": grants.revisions[-1],
                    "digest": access.digest,
                }
            yield host, spec

    def _lock_revision(self) -> None:
        digests_by_path: dict[str, list[str]] = defaultdict(list)
        for host, path in sorted(self._inventory_paths.items()):
            if self._access_by_host[host].declares_users:
                digests_by_path[path].append(f"{host} {self._access_by_host[host].digest}")
        inventories = {path: _hash_text(repr(digests)) for path, digests in digests_by_path.items()}
        superseded_revisions = [
            *self._facts_by_host[host].revisions[site_id]
            for host in self._inventory_paths.keys() & self._facts_by_host.keys()
            if _UPDATE_GRANTS in self.updates
            for site_id in self._list_site_ids(host, self.locks.grants.lock_id)
        ]
        merged_site_ids = [name.removeprefix("site:") for name in self.updates - {_UPDATE_GRANTS}]
        self.locks.lock_revision(inventories, superseded_revisions, merged_site_ids)
        self._is_revision_locked = inventories.items() <= self.locks.grants.inventories.items()

    def _list_site_ids(self, host: str, lock_id: str) -> list[str]:
        """Return this site's ids on `host`, including those from before the host moved or its inventory was renamed."""
        sites = (site_id.split(":", 1) for site_id in self._facts_by_host[host].revisions)
        return [
            f"{lock_id}:{path}"
            for site_lock_id, path in sites
            if site_lock_id == lock_id and (path in self._current_paths or not self.locks.has_inventory(path))
        ]

    def _list_same_path_site_ids(self, host: str) -> list[str]:
        """Return the ids of the sites on `host` whose inventory has the same path relative to its lock directory."""
        path = self._inventory_paths[host]
        return [site_id for site_id in self._facts_by_host[host].revisions if site_id.partition(":")[2] == path]

    def _check_revisions(self) -> Iterator[tuple[str, Finding]]:
        for host in self._inventory_paths:
            if host in self._facts_by_host and (finding := self._check_revision(host)):
                yield host, finding

    def _check_revision(self, host: str) -> Finding | None:
        access, grants = self._access_by_host[host], self.locks.grants
        site_ids = self._list_site_ids(host, grants.lock_id)
        if any(_is_stale(access, grants, self._facts_by_host[host].revisions[site_id]) for site_id in site_ids):
            message = "This host has received a newer declaration of access, which this checkout would undo."
            fix = (
                f"Update the checkout, with its {GRANTS_FILE}. "
                f"If its declaration is right, run {_UPDATE_GRANTS_COMMAND}."
            )
            return Finding("error", _OUTDATED_CHECKOUT_CODE, message, fix)
        if not access.declares_users:
            message = "This host has no gpufleet_users any more, so the access that was granted there remains."
            fix = "To revoke it, set `gpufleet_users: []`."
            return Finding("note", "users-undeclared", message, fix) if site_ids else None
        conflicting_site_ids = set(self._list_same_path_site_ids(host)) - {*site_ids, *grants.merged_site_ids}
        if conflicting_site_ids and not self.locks.stored_grants.lock_id:
            return self._build_inventory_conflict_finding(host, min(conflicting_site_ids))
        if not self._is_revision_locked:
            consequence = "an older checkout may undo it" if grants.lock_id else "nothing that it drops is revoked"
            message = f"The frozen lock file {GRANTS_FILE} lacks this declaration of access, so {consequence}."
            return Finding("warning", "grants-unlocked", message, "Run `gpufleet lock`, and commit the result.")
        return None

    def _build_inventory_conflict_finding(self, host: str, site_id: str) -> Finding:
        message = f"This host has grants from an inventory of the same name, and this checkout has no {GRANTS_FILE}."
        fix = (
            f"Update the checkout. If that file is lost, run `gpufleet lock --update site:{site_id}`. "
            f"If this is another inventory, add {_INVENTORY_CONFLICT_CODE} to gpufleet_accept."
        )
        if _INVENTORY_CONFLICT_CODE in self._declarations[host].accept:
            return Finding("note", _INVENTORY_CONFLICT_CODE, message, fix)
        # A checkout that has locked uids predates its grants file. One without them may be a new inventory.
        return Finding("error" if self.locks.has_locked_users else "warning", _INVENTORY_CONFLICT_CODE, message, fix)


def _list_cluster_users(declarations: Mapping[str, GrantsConfig]) -> dict[str, list[str]]:
    """Return for each Slurm host in `declarations` the users who are present only on other hosts of its cluster."""
    # Equivalent hosts share one declaration object, so each is evaluated once.
    users_by_config: dict[int, tuple[str, set[str]]] = {}
    users_by_cluster: dict[str, set[str]] = defaultdict(set)
    for config in declarations.values():
        if config.slurm and id(config) not in users_by_config:
            names = {user.name or "" for user in config.users if user.state == "present"}
            users_by_config[id(config)] = config.slurm.cluster, names
            users_by_cluster[config.slurm.cluster] |= names
    other_users = {key: sorted(users_by_cluster[cluster] - names) for key, (cluster, names) in users_by_config.items()}
    return {host: other_users[id(config)] for host, config in declarations.items() if config.slurm}


def _is_stale(access: DeclaredAccess, grants: GrantsFile, received: Mapping[str, list[str]]) -> bool:
    """Return whether the host has `received` access that differs from `access` and is not older than `grants`."""
    [(revision, digests)] = received.items()
    if digests[-1] == access.digest:
        return False
    return revision not in grants.revisions or (revision == grants.revisions[-1] and access.digest in digests)


def _build_access_by_host(declarations: Mapping[str, GrantsConfig]) -> dict[str, DeclaredAccess]:
    """Return the access of each Linux host in system scope. Hosts that share an object in `declarations` share it."""
    configs = {id(config): config for config in declarations.values() if config.scope == "system" and not config.macos}
    access_by_config = {key: _build_declared_access(config) for key, config in configs.items()}
    return {host: access_by_config[id(config)] for host, config in declarations.items() if id(config) in configs}


def _build_declared_access(config: GrantsConfig) -> DeclaredAccess:
    spec = GrantSpec(
        prefix=get_declared_prefix(config),
        declares_registries="registries" in config.model_fields_set,
        accounts=build_accounts(config, {}, {}),
        registry_credentials=tuple(build_registry_credentials(config)),
        docker_users=build_docker_users(config),
    )
    return DeclaredAccess(spec, "users" in config.model_fields_set)


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
