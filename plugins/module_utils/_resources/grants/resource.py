"""The `grants` resource type: revokes grants that an inventory no longer declares, and records the declared ones.

It runs before any access is added. A declared grant that is missing at that time is therefore managed by gpufleet, and
one that already exists is unmanaged.
"""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from ..._core import host_records
from ..._core.change import Change
from ..._core.host_context import HostContext
from ..._core.resource_type import ResourceType
from ..._facts.host_facts import REVISIONS_RECORD_PATH
from ..._utils import filesystem
from ..._utils.errors import HostError
from ..._utils.serialization import store_as
from ..accounts import lockout, memberships
from ..accounts.revocation import RevocationPlanner, list_replacement_keys, require_other_user
from ..accounts.slurm_holds import SlurmQueue
from ..credentials import credential_files
from ..credentials.resource import RegistryCredentialSpec, plan_credential_changes
from ..docker.rootless import list_rootless_users
from ..docker.users import DockerUsersSpec, plan_rootless_revocations
from ..ssh import key_revocation
from ..ssh.authorized_keys import get_key_body
from ..ssh.sshd_config import DEFAULT_KEY_FILE
from ..users import homes, selection
from ..users.account_spec import AccountSpec
from ..users.account_state import AccountState, compute_password_digest, read_local_groups, read_shadow_entries
from .record import Grant, GrantKind, GrantRecord, has_grant_record, read_grant_record, write_grant_record

_LOCK_FIX = "To lock it, declare it with `state: locked`."
_CREDENTIAL_KINDS = ("ngc_credential", "registry_credential")
_OBSERVED_KINDS = ("ssh_key", "group", *_CREDENTIAL_KINDS)  # the other kinds have a record of their own


@dataclass(frozen=True)
class GrantSpec:
    """The access that one inventory declares for this host."""

    prefix: str
    """The declared prefix, in which gpufleet 0.2 stored its records."""
    site_id: str = ""
    """The id of the inventory. If it is omitted, no grant is revoked for being undeclared."""
    former_site_ids: tuple[str, ...] = ()
    """The ids that the same inventory had under other file names."""
    revision: str = ""
    """The locked revision of the access that the inventory declares."""
    digest: str = ""
    """The digest of the access that is declared for this host."""
    declares_registries: bool = False
    """Whether C(gpufleet_registries) is set."""
    cluster_users: tuple[str, ...] = ()
    """The users whose Slurm jobs are not held, because they are still present on another host of the cluster."""
    revocations_only: bool = False
    """Whether the run has failed and will therefore add no access."""
    accounts: tuple[AccountSpec, ...] = ()
    """The declared accounts, as for M(gpufleet.stack.accounts)."""
    registry_credentials: tuple[RegistryCredentialSpec, ...] = field(default=(), metadata=store_as("logins"))
    """The declared registry credentials, as for M(gpufleet.stack.logins)."""
    docker_users: DockerUsersSpec = field(default_factory=DockerUsersSpec)
    """The declared Docker access, as for M(gpufleet.stack.docker_users)."""


def plan_grant_changes(host: HostContext, spec: GrantSpec) -> Iterator[Change]:
    """Yield the revocations and record updates for `spec`, then the migration of the records of gpufleet 0.2."""
    if spec.accounts or spec.site_id:
        yield from _GrantPlanner(host, spec).plan_changes()
    if not spec.revocations_only:
        yield from host_records.plan_migration(spec.prefix)


class _GrantPlanner:
    """Compares the declared grants with the recorded ones and with the state of the host."""

    def __init__(self, host: HostContext, spec: GrantSpec) -> None:
        self._host, self._spec = host, spec
        self._account_state = AccountState.read_record(spec.prefix)
        self._record = read_grant_record(spec.prefix)
        self._site_ids = {spec.site_id, *spec.former_site_ids}
        self._read_host_state()
        self._recorded_grants = {
            grant for site_id in self._site_ids for grant in self._record.grants_by_site.get(site_id, ())
        }
        self._declared_grants = dict(self._list_declared_grants())
        self._other_site_grants = {
            grant: site_id
            for site_id, grants in self._record.grants_by_site.items()
            if site_id not in self._site_ids
            for grant in grants
        }
        self._undeclared_grants = sorted(self._recorded_grants - self._declared_grants.keys())
        self._grants_to_revoke = [
            grant
            for grant in self._undeclared_grants
            if grant not in self._other_site_grants and self._is_managed(grant)
        ]
        unmanaged_grants = (
            grant for grant in self._declared_grants if grant.kind in _OBSERVED_KINDS and not self._is_managed(grant)
        )
        # Evaluated now, before any change of this run is applied.
        self._missing_grants = set(filter(self._is_missing, unmanaged_grants))

    def plan_changes(self) -> Iterator[Change]:
        """Yield the revocations, followed by the update of the records if one is needed."""
        states = {grant: self._is_effective(grant) for grant in self._grants_to_revoke}
        revocations = list(self._plan_revocations([grant for grant, state in states.items() if state]))
        yield from revocations
        unknown_grants = {grant for grant, state in states.items() if state is None}
        revisions = filesystem.read_record(REVISIONS_RECORD_PATH).get("sites", {})
        new_revisions = self._build_revisions(revisions)
        if new_revisions != revisions:
            self._host.notices += [
                *self._describe_remaining_grants(unknown_grants),
                *self._describe_unrecorded_grants(),
            ]
        record = self._build_record(unknown_grants)
        is_outdated = record != self._record or new_revisions != revisions or (revocations and self._grants_to_revoke)
        is_needed = revocations or (not self._spec.revocations_only and self._has_granted_access(record))
        if is_outdated and is_needed:
            yield Change("record the declared access", partial(self._write_records, unknown_grants, new_revisions))

    def _read_host_state(self) -> None:
        self._groups, self._shadow_entries = read_local_groups(), read_shadow_entries()
        self._queue = SlurmQueue(self._host, exempt_users=self._spec.cluster_users)

    def _list_declared_grants(self) -> Iterator[tuple[Grant, frozenset[str]]]:
        """Yield each grant with the digests of its secret."""
        spec = self._spec
        grants = [grant for account in spec.accounts for grant in _list_account_grants(account)]
        selector = spec.docker_users.rootless
        grants += [Grant("rootless", user) for user in selection.resolve_users(self._host, selector)]
        # A recorded grant that this run cannot evaluate still counts as declared.
        is_directory_down = any(memberships.find_gid(group) is None for group in selector.directory_groups)
        states = {account.name: account.state for account in spec.accounts}
        grants += [
            grant
            for grant in self._recorded_grants
            if (grant.kind == "rootless" and (is_directory_down or grant.user in selector.directory_users))
            or (grant.kind == "ngc_credential" and states.get(grant.user) == "locked")
            or (
                grant.kind == "registry_credential"
                and states.get(grant.user) == "present"
                and not spec.declares_registries
            )
        ]
        yield from ((grant, frozenset()) for grant in grants)
        for credential in spec.registry_credentials:
            if credential.secret_id:
                kind: GrantKind = "ngc_credential" if credential.is_ngc else "registry_credential"
                secret = self._host.settings.secrets[credential.secret_id]
                digests = credential_files.compute_digests(secret, credential.username)
                yield Grant(kind, credential.user, f"{credential.registry} {credential.username}"), digests

    def _is_managed(self, grant: Grant) -> bool:
        if grant.kind == "account":
            return grant.user in self._account_state.created_users
        return grant in self._record.managed_grants or grant.kind not in _OBSERVED_KINDS

    def _is_effective(self, grant: Grant) -> bool | None:
        """Return whether `grant` gives access now, or None if the user's home cannot be read."""
        kind, user, value = grant
        shadow_entry = self._shadow_entries.get(user)
        if kind == "account":
            return bool(shadow_entry and (not shadow_entry.is_locked or self._is_lock_incomplete(user)))
        if kind == "password":
            digest = compute_password_digest(shadow_entry.password_hash.lstrip("!")) if shadow_entry else ""
            return digest == self._account_state.password_digests.get(user)
        if kind == "group":
            return user in self._groups.get(value, ())
        if kind == "directory_group":
            return any(name in self._groups.get(group, ()) for name, group in self._list_memberships(grant))
        if kind == "rootless":
            return user in list_rootless_users()
        return self._is_in_home(grant)

    def _is_lock_incomplete(self, user: str) -> bool:
        """Return whether the locked `user` has sessions, or may have pending jobs that are not held."""
        if not (home := homes.find_home(user)):
            return False
        has_pending_jobs = self._queue.is_hold_unverified(user) or any(
            self._queue.plan_holds(self._account_state, home)
        )
        return has_pending_jobs or lockout.has_sessions(home)

    def _is_in_home(self, grant: Grant) -> bool | None:
        if home := homes.find_home(grant.user):
            with suppress(HostError):
                with home.switch_to_user():
                    if not os.path.isdir(home.path):
                        return None
                    if grant.kind in _CREDENTIAL_KINDS:
                        edits = self._plan_logout(grant, home)
                        return bool(edits.texts_by_path or edits.error_messages)
                return grant.value in key_revocation.list_key_bodies(home, home.path / DEFAULT_KEY_FILE)
        return None

    def _plan_logout(self, grant: Grant, home: homes.UserHome) -> credential_files.CredentialFileEdits:
        registry, username = grant.value.split(" ")
        entry = credential_files.CredentialEntry(registry, "", username, grant.kind == "ngc_credential")
        return credential_files.compute_credential_edits(
            home.path, entry, self._record.managed_grants.get(grant) or self._declared_grants.get(grant, ())
        )

    def _list_memberships(self, grant: Grant) -> list[memberships.Membership]:
        if grant.kind == "directory_group":
            return [
                (user, group)
                for user, group, source in self._account_state.derived_memberships
                if (source, group) == grant[1:]
            ]
        return [(grant.user, grant.value)] if grant.kind == "group" else []

    def _plan_revocations(self, grants: list[Grant]) -> Iterator[Change]:
        host, spec = self._host, self._spec
        revocation_planner = RevocationPlanner(host, self._account_state, spec.accounts, self._queue)
        yield from revocation_planner.plan_key_revocations()
        yield from self._plan_key_removals(grant for grant in grants if grant.kind == "ssh_key")
        yield from revocation_planner.plan_group_removals(
            [membership for grant in grants for membership in self._list_memberships(grant)]
        )
        rootless_users = [grant.user for grant in grants if grant.kind == "rootless"]
        yield from plan_rootless_revocations(host, spec.docker_users, rootless_users)
        logout_specs = tuple(credential for credential in spec.registry_credentials if not credential.secret_id)
        logouts = list(plan_credential_changes(host, logout_specs))
        yield from logouts
        logout_summaries = {change.summary for change in logouts}
        for grant in grants:
            summary = f"log {grant.user} out of {grant.value.partition(' ')[0]}"
            if grant.kind in _CREDENTIAL_KINDS and summary not in logout_summaries:
                yield Change(summary, partial(self._remove_credential, grant), is_revocation=True)
            elif grant.kind == "password":
                with host.collect_failure(summary := f"remove the undeclared password of {grant.user}"):
                    require_other_user(grant.user)
                    yield Change(summary, partial(self._remove_password, grant.user), is_revocation=True)
        yield from revocation_planner.plan_locks([grant.user for grant in grants if grant.kind == "account"])

    def _plan_key_removals(self, grants: Iterable[Grant]) -> Iterator[Change]:
        """Yield the changes that remove the SSH keys in `grants`. The connection user keeps at least one key."""
        bodies_by_user: dict[str, set[str]] = defaultdict(set)
        for grant in grants:
            bodies_by_user[grant.user].add(grant.value)
        for home in filter(None, map(homes.find_home, bodies_by_user)):
            bodies = bodies_by_user[home.user]
            accounts = (account for account in self._spec.accounts if account.name == home.user)
            replacement_keys = [key for account in accounts for key in list_replacement_keys(account)]
            with self._host.collect_failure(f"remove the undeclared SSH keys of {home.user}"):
                key_file = home.path / DEFAULT_KEY_FILE
                if not replacement_keys and bodies >= key_revocation.list_key_bodies(home, key_file):
                    require_other_user(home.user)
                yield key_revocation.plan_key_removal(home, bodies, replacement_keys)

    def _remove_credential(self, grant: Grant) -> None:
        if home := homes.find_home(grant.user):
            with home.switch_to_user():
                edits = self._plan_logout(grant, home)
                edits.apply_edits()
                if edits.error_messages:
                    raise HostError(" ".join(edits.error_messages))

    def _remove_password(self, user: str) -> None:
        lock_marker = "!" if read_shadow_entries()[user].password_hash.startswith("!") else ""
        self._host.run_command(["usermod", f"--password={lock_marker}*", user])

    def _describe_remaining_grants(self, unknown_grants: set[Grant]) -> Iterator[str]:
        """Yield a notice for each undeclared grant that stays in effect, including `unknown_grants`."""
        for grant in self._undeclared_grants:
            subject = f"{grant.user} keeps their undeclared {grant.kind.replace('_', ' ')}"
            subject += f" {grant.value}" if grant.kind == "group" else ""
            if grant in unknown_grants:
                yield f"{subject}: their account or home cannot be read. The first run that can read it revokes this."
            elif grant in self._other_site_grants and self._is_effective(grant):
                path = self._other_site_grants[grant].partition(":")[2]
                yield (
                    f"{subject}, because another inventory, {path}, declares it. If that one is no longer used, "
                    f"run `gpufleet lock --update site:{self._other_site_grants[grant]}`."
                )
            elif grant.kind == "account" and not self._is_managed(grant):
                if self._is_effective(grant) and all(account.name != grant.user for account in self._spec.accounts):
                    yield f"{subject}, which gpufleet did not create. {_LOCK_FIX}"
            elif not self._is_managed(grant) and self._is_effective(grant):
                yield f"{subject}, which gpufleet did not grant."

    def _describe_unrecorded_grants(self) -> Iterator[str]:
        """Yield a notice for access that stays in effect because no declaration removes it."""
        if not self._spec.declares_registries and any(
            grant.kind == "registry_credential" for grant in self._declared_grants
        ):
            yield "gpufleet_registries is not set, so users keep their logins. To end them, set it to []."
        if self._record.is_legacy_host and not has_grant_record():
            declared_users = {account.name for account in self._spec.accounts}
            for user in sorted(set(self._account_state.created_users) - declared_users):
                if self._is_effective(Grant("account", user)):
                    yield f"gpufleet created the undeclared account {user}. {_LOCK_FIX}"

    def _has_granted_access(self, record: GrantRecord) -> bool:
        """Return False while the declaration only describes existing accounts, so that adoption changes nothing."""
        return bool(
            has_grant_record()
            or record.managed_grants
            or any(grant.kind not in ("account", *_OBSERVED_KINDS) for grant in self._declared_grants)
            or any(
                account.name in self._account_state.created_users or not homes.find_home(account.name)
                for account in self._spec.accounts
            )
        )

    def _build_record(self, unknown_grants: set[Grant]) -> GrantRecord:
        """Return the record for the host's current state. It retains `unknown_grants`, to revoke them later."""
        record, site_id = self._record, self._spec.site_id
        incomplete_grants = {
            grant for grant in self._grants_to_revoke if grant in unknown_grants or self._is_effective(grant)
        }
        revoked_grants = set(self._grants_to_revoke) - incomplete_grants
        managed = {grant: digests for grant, digests in record.managed_grants.items() if grant not in revoked_grants}
        is_first_run = self._site_ids.isdisjoint(record.grants_by_site) if site_id else not has_grant_record()
        adopts_all = record.is_legacy_host and is_first_run
        for grant, digests in self._declared_grants.items():
            if grant.kind in _OBSERVED_KINDS and (grant in managed or adopts_all or grant in self._missing_grants):
                managed[grant] = managed.get(grant, frozenset()) | digests
        sites = {
            other_id: grants for other_id, grants in record.grants_by_site.items() if other_id not in self._site_ids
        }
        sites |= {site_id: frozenset({*self._declared_grants, *incomplete_grants})} if site_id else {}
        return replace(record, grants_by_site=sites, managed_grants=managed)

    def _is_missing(self, grant: Grant) -> bool:
        """Return whether this run will create `grant`. It creates no home for a user of the directory service."""
        if grant.kind in _CREDENTIAL_KINDS and not self._declared_grants[grant]:
            return False
        if (is_effective := self._is_effective(grant)) is None:
            is_directory_user = any(
                account.name == grant.user and account.kind == "directory" for account in self._spec.accounts
            )
            return not (is_directory_user or grant.user in self._account_state.directory_users)
        return not is_effective

    def _build_revisions(self, revisions: dict[str, dict[str, list[str]]]) -> dict[str, dict[str, list[str]]]:
        """Return `revisions` with this run's digest added. Earlier digests of the same revision are retained."""
        spec = self._spec
        if not spec.site_id:
            return revisions
        entry = revisions.get(spec.site_id, {})
        if not any(digests[-1] == spec.digest for digests in entry.values()):
            entry = {spec.revision: [*entry.get(spec.revision, ()), spec.digest]}
        other_sites = {site_id: value for site_id, value in revisions.items() if site_id not in self._site_ids}
        return other_sites | {spec.site_id: entry}

    def _write_records(self, unknown_grants: set[Grant], revisions: dict[str, dict[str, list[str]]]) -> None:
        self._read_host_state()
        write_grant_record(self._build_record(unknown_grants))
        filesystem.write_record(REVISIONS_RECORD_PATH, sites=revisions)


def _list_account_grants(account: AccountSpec) -> Iterator[Grant]:
    """Yield the grants of `account`. A locked account keeps them, so that unlocking restores its access."""
    if account.kind == "directory_group":
        yield from (Grant("directory_group", account.name, group) for group in account.groups)
    elif account.state != "absent":
        yield Grant("account", account.name)
        yield from [Grant("password", account.name)] if account.secret_id else ()
        yield from (Grant("group", account.name, group) for group in account.groups)
        yield from (Grant("ssh_key", account.name, get_key_body(key)) for key in account.ssh_keys)


GRANTS = ResourceType("grants", GrantSpec, plan_grant_changes, locks_host_records=True, applies_revocations=True)
"""Remove the access that is no longer declared, and record the access that is.

Runs before any access is added. Each revocation is applied regardless of other failures, and is verified.

It never removes access that gpufleet did not grant, unless the declaration names it, and it deletes no data.

Examples:
    - name: Remove and record access
      gpufleet.stack.grants:
        site: "{{ lookup('gpufleet.stack.plan', 'grants').site }}"
        grants: "{{ lookup('gpufleet.stack.plan', 'grants').grants }}"
"""
