"""Defines `gpufleet_users`: the accounts on a host."""

import re
from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, SecretStr

from ..._config import scalars
from ..._config.base import BaseConfig
from ..._config.issues import ValidationIssue, find_duplicate_items
from ..._config.model import ConfigModel
from ..._config.scalars import OneOrMany
from .ssh_keys import SshKey

DockerAccess = Literal["rootless", "group", "none"]

_DIRECTORY_GROUP_KEYS = {"directory_group", "groups", "docker"}
_DIRECTORY_SERVICE_KEYS = ("uid", "password_hash")


def _validate_password_hash(secret: SecretStr) -> SecretStr:
    if not re.fullmatch(r"\$\w+\$[\w./$=,+-]{20,}", text := secret.get_secret_value().strip(), re.ASCII):
        raise ValueError("This is not a password hash. Generate one with `mkpasswd` or `openssl passwd -6`.")
    return SecretStr(text)


def _validate_directory_group_name(text: str) -> str:
    """Return `text` if it is a group name. Active Directory has names like `domain users@example.org`."""
    if not re.fullmatch(r"\w[\w .@\\$-]{0,199}", text.strip()):
        raise ValueError("This is not a group's name. Write it as `getent group` shows it.")
    return text.strip()


class UserConfig(ConfigModel):
    """Declares one user, or all members of a group in a directory service."""

    name: scalars.UserName | None = None
    """The account, which is created if it is missing."""
    directory_group: Annotated[str, AfterValidator(_validate_directory_group_name)] | None = None
    """Instead of `name`: all members of this LDAP or similar group. They are configured, and never created."""
    directory: bool = False
    """The account comes from a directory service such as LDAP, and is never created."""
    state: Literal["present", "locked", "absent"] = "present"
    """`locked` revokes the user's access. `absent` also removes an account that gpufleet created. The home is kept."""
    uid: Annotated[int, Field(ge=2, lt=2**32 - 1)] | None = None
    """The uid on every host. By default gpufleet allocates one for all hosts, and locks it."""
    ssh_keys: OneOrMany[SshKey] = ()
    """Public keys to add to those that the account has. A key that is removed from this list is revoked."""
    revoked_ssh_keys: OneOrMany[SshKey] = ()
    """Public keys to remove from the account, whoever added them."""
    password_hash: Annotated[SecretStr, AfterValidator(_validate_password_hash)] | None = None
    """A hash as in `/etc/shadow`. It is set once, and again when it changes here, so the user may choose another."""
    groups: OneOrMany[scalars.UserName] = ()
    """Local groups to join. A missing one is created, with the same gid on every host."""
    docker: DockerAccess | None = None
    """`rootless` grants a daemon per user. `group` grants the shared daemon, which equals root. `none` revokes both."""
    ngc_api_key: scalars.ApiKey | None = None
    """The user's own API key. It logs them in to `gpufleet_ngc.registry`."""
    ngc_logout: bool = False
    """Removes the API key for `gpufleet_ngc.registry` from the user's files, whoever added it."""

    @property
    def has_docker(self) -> bool:
        """Return whether the user may use a rootless daemon or the shared one."""
        return self.state == "present" and self.docker in ("rootless", "group")


class UsersConfig(BaseConfig):
    """Defines the variables of the role users."""

    users: OneOrMany[UserConfig] = ()
    """The accounts, with their keys, groups and Docker access."""


def get_ngc_secret_id(user: UserConfig) -> str:
    """Return the id by which plans refer to the NGC API key of `user`."""
    return f"users/{user.name}"


def get_password_secret_id(user: UserConfig) -> str:
    """Return the id by which plans refer to the password hash of `user`."""
    return f"passwords/{user.name}"


def list_user_secrets(config: UsersConfig) -> Iterator[tuple[str, SecretStr | None]]:
    """Yield the id and the value of each user's secrets in `config`."""
    for user in config.users:
        yield get_ngc_secret_id(user), user.ngc_api_key
        yield get_password_secret_id(user), user.password_hash


def validate_users(config: UsersConfig) -> Iterator[ValidationIssue]:
    """Yield the issues in and between the users of `config`."""
    for key in ("name", "directory_group", "uid"):
        yield from find_duplicate_items(config, "users", key)
    for index, user in enumerate(config.users):
        yield from (ValidationIssue(("users", index, *keys), message) for message, *keys in _validate_user(user))


def _validate_user(user: UserConfig) -> Iterator[tuple[str, ...]]:
    """Yield each issue of `user` as its message, followed by the affected key if there is one."""
    if user.directory_group:
        for key in sorted(user.model_fields_set - _DIRECTORY_GROUP_KEYS):
            yield "A directory group takes only docker and groups. Give the user an entry of their own.", key
    elif not user.name:
        yield ("The entry names no user. Add name, or directory_group.",)
    for key in _DIRECTORY_SERVICE_KEYS:
        if user.directory and getattr(user, key):
            yield "The directory service defines this. Remove it, or remove directory.", key
    if user.name == "root" and user.state != "present":
        yield "The host needs root. Remove this.", "state"
    if user.ngc_logout and user.ngc_api_key:
        yield "This user also has ngc_api_key. Remove one of the two.", "ngc_logout"
    if "docker" in user.groups:
        yield "The docker group equals root. Grant it with `docker: group`.", "groups"
