"""The desired state of one account, or of the members of one directory service group."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, Optional

from ..._utils.serialization import SecretId, store_as


@dataclass(frozen=True)
class AccountSpec:
    """The desired state of a user account or of a directory service group."""

    name: str
    """The name of the user or of the directory service group."""
    kind: Literal["local", "directory", "directory_group"] = "local"
    """V(local) is created if it is missing. V(directory) comes from the directory service and is never created.
    V(directory_group) applies to each member of a directory service group, and supports only C(groups), C(gids),
    C(leaves) and C(rootless).
    """
    state: Literal["present", "locked", "absent"] = "present"
    """V(locked) disables logins and terminates sessions and services. V(absent) also deletes the account if this module
    created it.
    """
    uid: Optional[int] = None
    """The required uid. An existing account with a different uid is an error."""
    preferred_uid: Optional[int] = field(default=None, metadata=store_as("usual_uid"))
    """The uid for a new account. An existing account keeps a different uid, with a notice."""
    secret_id: SecretId = field(default="", metadata=store_as("key"))
    """The entry of O(site.keys) that holds the password hash."""
    groups: tuple[str, ...] = ()
    """The groups to add the user to. Missing groups are created."""
    gids: dict[str, int] = field(default_factory=dict)
    """The gid of each group that must be created. A group without an entry is created as a system group."""
    forbidden_groups: tuple[str, ...] = field(default=(), metadata=store_as("leaves"))
    """The groups to remove the user from."""
    is_rootless: bool = field(default=False, metadata=store_as("rootless"))
    """Whether the user migrates to a rootless Docker daemon. Such a user stays in the docker group while their
    containers run.
    """
    ssh_keys: tuple[str, ...] = ()
    """The public SSH keys to authorize."""
    revoked_ssh_keys: tuple[str, ...] = ()
    """The public SSH keys to remove from every file that sshd reads."""
