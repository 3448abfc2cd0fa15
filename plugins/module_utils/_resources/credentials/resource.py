"""The `logins` resource type: users' registry credentials.

A secret is verified against its registry before it replaces one that may still be valid.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

from ..._core.change import Change
from ..._core.host_context import HostContext
from ..._core.resource_type import ResourceType
from ..._utils.oci_client import NGC_USERNAME, RegistryClient
from ..._utils.serialization import SecretId, store_as
from ..users import homes, selection
from ..users.homes import UserHome
from . import credential_files
from .credential_files import CredentialEntry


@dataclass(frozen=True)
class RegistryCredentialSpec:
    """The desired credential of one user for one registry."""

    user: str
    """The name of the account."""
    registry: str
    """The registry, as C(host) or C(host:port)."""
    secret_id: SecretId = field(default="", metadata=store_as("key"))
    """The entry of O(site.keys) that holds the key. If it is omitted, the user is logged out."""
    username: str = NGC_USERNAME
    """The user name at the registry. The default is the one that NGC requires."""
    is_ngc: bool = True
    """Whether the key is also written to the configuration of the NGC CLI."""
    org: str = ""
    """The organization to set if the NGC CLI has none configured."""
    is_directory_user: bool = field(default=False, metadata=store_as("directory"))
    """Whether the account comes from the directory service. Such an account is skipped until its home exists."""


def plan_credential_changes(host: HostContext, specs: tuple[RegistryCredentialSpec, ...]) -> Iterator[Change]:
    """Yield the changes that bring users' credential files to `specs`."""
    verified_entries: set[CredentialEntry] = set()
    for spec in specs:
        if spec.is_directory_user and not selection.check_directory_user_home(host, spec.user):
            continue
        if not spec.secret_id and (not (home := homes.find_home(spec.user)) or home.is_placeholder):
            continue
        secret = host.settings.secrets[spec.secret_id] if spec.secret_id else ""
        entry = CredentialEntry(spec.registry, secret, spec.username, spec.is_ngc, spec.org)
        summary = f"log {spec.user} {'in to' if secret else 'out of'} {spec.registry}"
        planner = partial(_plan_credential_files, host, entry, summary)
        for change in homes.plan_home_changes(host, spec.user, planner, summary):
            if secret and change.summary == summary:
                yield replace(change, apply=partial(_authenticate_and_apply, host, entry, verified_entries, change))
            else:
                yield change


def _plan_credential_files(host: HostContext, entry: CredentialEntry, summary: str, home: UserHome) -> Iterator[Change]:
    edits = credential_files.compute_credential_edits(home.path, entry)
    host.notices += [f"Could not {summary}: {message}" for message in edits.error_messages]
    if edits.texts_by_path:
        yield Change(summary, edits.apply_edits, is_revocation=not entry.secret)
    elif edits.insecure_paths:
        yield Change(f"close {', '.join(map(str, edits.insecure_paths))} to others", edits.apply_edits)


def _authenticate_and_apply(
    host: HostContext, entry: CredentialEntry, verified_entries: set[CredentialEntry], change: Change
) -> None:
    if entry not in verified_entries:
        RegistryClient(entry.registry, host.settings.network, entry.secret, entry.username).verify_credentials()
        verified_entries.add(entry)
    change.apply()


LOGINS = ResourceType("logins", tuple[RegistryCredentialSpec, ...], plan_credential_changes, needs_secrets_to_plan=True)
"""Log users in to a container registry.

Merges the key into the files of Docker, Apptainer, enroot and the NGC CLI, as that user and with mode 0600.

Verifies the key against the registry before writing it.

Examples:
    - name: Log in a user with the key that is declared for them
      gpufleet.stack.logins:
        site: {prefix: /opt/gpufleet}
        logins:
          - {user: user1, registry: nvcr.io, key: users/user1}
"""
