"""Defines `gpufleet_ngc` and `gpufleet_registries`: container registries and their credentials."""

import re
from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import AfterValidator, SecretStr

from ....module_utils._utils.oci_client import RegistryCredential
from ..._config import scalars
from ..._config.issues import ValidationIssue, find_duplicate_items, format_suggestion
from ..._config.model import ConfigModel
from ..._config.scalars import OneOrMany
from ..users.config import UsersConfig

SITE_SECRET_ID = "site"


def _validate_username(text: str) -> str:
    if not re.fullmatch(r"[^\s:]+", text.strip()):
        raise ValueError("A registry's user name has no spaces and no colon. Give the password under password.")
    return text.strip()


class NgcSettings(ConfigModel):
    """Declares the site's use of NGC."""

    api_key: scalars.ApiKey | None = None
    """The site's API key, used to lock and pull images. It is not stored on hosts."""
    registry: scalars.Server = "nvcr.io"
    """The only registry that NGC keys are sent to."""
    org: scalars.InventoryName | None = None
    """The organization for the NGC CLI, for users who have not configured one."""
    ask_at_login: bool = False
    """Prompts each user who has no API key for one, once, at their first login on a terminal."""


class RegistryConfig(ConfigModel):
    """Declares the credential for one registry other than NGC."""

    registry: scalars.Server
    """The only server that this credential is sent to, like `ghcr.io` or `docker.io`."""
    username: Annotated[str, AfterValidator(_validate_username)]
    """The account at the registry."""
    password: scalars.ApiKey | None = None
    """Its password or token, used to lock and pull images. It is stored only in the homes of `users`."""
    users: OneOrMany[scalars.UserName] = ()
    """Names from `gpufleet_users` who also receive this credential, and so can read it."""
    state: Literal["present", "absent"] = "present"
    """`absent` logs `users` out of the registry."""

    @property
    def credential(self) -> RegistryCredential:
        """Return the credential, with a secret id instead of the password."""
        return RegistryCredential(self.registry, f"registries/{self.registry}", self.username)


class NgcConfig(UsersConfig):
    """Defines the variables of the role ngc."""

    ngc: NgcSettings = NgcSettings()
    """NVIDIA's container registry, or a replacement for it."""
    registries: OneOrMany[RegistryConfig] = ()
    """Credentials for other container registries."""


def find_site_credential(config: NgcConfig, registry: str) -> RegistryCredential | None:
    """Return the site's credential in `config` for `registry`. A secret is never sent to another registry."""
    if config.ngc.api_key and registry == config.ngc.registry:
        return RegistryCredential(registry, SITE_SECRET_ID)
    entries = (entry for entry in config.registries if entry.state == "present" and entry.registry == registry)
    return next((entry.credential for entry in entries), None)


def list_registry_secrets(config: NgcConfig) -> Iterator[tuple[str, SecretStr | None]]:
    """Yield the id and the value of each of the site's registry secrets in `config`."""
    yield SITE_SECRET_ID, config.ngc.api_key
    for entry in config.registries:
        yield entry.credential.secret_id, entry.password


def get_registry_credentials(config: NgcConfig) -> dict[str, tuple[str, str]]:
    """Return the site's secret and user name for each registry that `config` has a credential for."""
    secrets = dict(list_registry_secrets(config))
    registries = (config.ngc.registry, *(entry.registry for entry in config.registries))
    credentials = filter(None, (find_site_credential(config, registry) for registry in registries))
    return {
        credential.registry: (secret.get_secret_value(), credential.username)
        for credential in credentials
        if (secret := secrets[credential.secret_id])
    }


def validate_registries(config: NgcConfig) -> Iterator[ValidationIssue]:
    """Yield the issues in the registries of `config`."""
    yield from find_duplicate_items(config, "registries", "registry")
    user_names = {user.name for user in config.users if user.name}
    for index, entry in enumerate(config.registries):
        key_path = ("registries", index)
        if entry.registry == config.ngc.registry:
            message = "This is NGC's registry. Set gpufleet_ngc.api_key, or a user's ngc_api_key."
            yield ValidationIssue((*key_path, "registry"), message)
        if entry.state == "present" and not entry.password:
            yield ValidationIssue((*key_path, "password"), "This key is required. Add it.")
        for name in sorted(set(entry.users) - user_names):
            fix = format_suggestion(name, user_names) if user_names else "Declare the user there."
            yield ValidationIssue((*key_path, "users"), f"gpufleet_users has no {name!r}. {fix}")
