"""Edits the files in which Docker, Apptainer, enroot and the NGC CLI look for a user's registry credentials.

Each format has a function that maps a file's text to its new text, and returns it unchanged if it is up to date.
"""

from __future__ import annotations

import configparser
import errno
import hashlib
import io
import json
import os
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from ..._utils import filesystem
from ..._utils.errors import HostError
from ..._utils.oci_client import NGC_USERNAME, encode_basic_auth

_DOCKER_CONFIG_PATH = ".docker/config.json"
# Never created: it would take precedence over Docker's file, which has the user's other credentials.
_APPTAINER_CONFIG_PATH = ".apptainer/docker-config.json"
_SINGULARITY_CONFIG_PATH = ".singularity/docker-config.json"  # the only one that SingularityCE 4 reads
_ENROOT_CREDENTIALS_PATH = ".config/enroot/.credentials"
_NGC_CONFIG_PATH = ".ngc/config"
_NGC_BACKUP_PATH = ".ngc/config.BAK"  # the CLI writes it when it migrates its configuration

_DOCKER_AUTH_URLS = {"docker.io": "https://index.docker.io/v1/"}
_ENROOT_HOSTS = {"nvcr.io": ("nvcr.io", "authn.nvidia.com"), "docker.io": ("registry-1.docker.io", "auth.docker.io")}
_NGC_SECTION = "CURRENT"


@dataclass(frozen=True)
class CredentialEntry:
    """The desired credential for one registry."""

    registry: str
    secret: str = field(repr=False)  # empty to log out
    username: str = NGC_USERNAME
    is_ngc: bool = True
    org: str = ""


@dataclass
class CredentialFileEdits:
    """The edits that store a `CredentialEntry` in a home. An error in one file does not block the others."""

    texts_by_path: dict[Path, str] = field(default_factory=dict, repr=False)
    insecure_paths: list[Path] = field(default_factory=list)  # up to date, but accessible to other users
    error_messages: list[str] = field(default_factory=list)

    def apply_edits(self) -> None:
        """Write each file with mode 0600. Raise one `HostError` that names all files that cannot be written."""
        failures = []
        for path in (*self.texts_by_path, *self.insecure_paths):
            try:
                if path in self.texts_by_path:
                    path.parent.mkdir(0o700, parents=True, exist_ok=True)
                    filesystem.write_file(path.resolve(), self.texts_by_path[path], 0o600)
                else:
                    path.chmod(0o600)
            except OSError as error:
                if error.errno == errno.ENOSPC:
                    raise
                failures.append(f"{path} cannot be written: {error.strerror}.")
        if failures:
            raise HostError(" ".join(failures))


def compute_digests(secret: str, username: str) -> frozenset[str]:
    """Return the SHA-256 digest of each encoding in which the files store `secret` for `username`."""
    return frozenset(map(_hash_token, (secret, secret.replace("%", "%%"), encode_basic_auth(secret, username))))


def _hash_token(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def _has_secret(text: str, digests: Collection[str]) -> bool:
    return any(_hash_token(token) in digests for token in {*text.split(), *text.split('"')})


def list_registries(home: Path) -> list[str]:
    """Return the registries for which Docker's or the NGC CLI's configuration in `home` has a credential."""
    docker_config = json.loads(filesystem.read_regular_file(home / _DOCKER_CONFIG_PATH) or "{}")
    registries = set(map(_get_registry_host, docker_config.get("auths") or ()))
    if "apikey" in filesystem.read_regular_file(home / _NGC_CONFIG_PATH):
        registries.add("NGC")
    return sorted(registries)


def compute_credential_edits(
    home: Path, entry: CredentialEntry, digests: Collection[str] | None = None
) -> CredentialFileEdits:
    """Return the edits that store `entry` in `home`. With `digests`, edit only files that hold a matching secret."""
    edits = CredentialFileEdits()
    for path, update_text in _iter_credential_files(home, entry):
        try:
            text = filesystem.read_regular_file(path).removeprefix("\ufeff")
            if digests is not None and not _has_secret(text, digests):
                continue
            if (new_text := update_text(text, entry)) != text:
                edits.texts_by_path[path] = new_text
            elif entry.secret and path.stat().st_mode & 0o077:
                edits.insecure_paths.append(path)
        except HostError as error:
            edits.error_messages.append(f"{path} {error}")
        except OSError as error:
            edits.error_messages.append(f"{path} cannot be read: {error.strerror}.")
        except (ValueError, TypeError, AttributeError, configparser.Error):  # their messages may quote a secret
            edits.error_messages.append(f"{path} is damaged. Its owner must repair or remove it.")
    return edits


def _iter_credential_files(
    home: Path, entry: CredentialEntry
) -> Iterator[tuple[Path, Callable[[str, CredentialEntry], str]]]:
    yield home / _DOCKER_CONFIG_PATH, _update_docker_config
    if os.path.exists(home / _APPTAINER_CONFIG_PATH):
        yield home / _APPTAINER_CONFIG_PATH, _update_docker_config
    if _has_singularity() or os.path.isdir((home / _SINGULARITY_CONFIG_PATH).parent):
        yield home / _SINGULARITY_CONFIG_PATH, _update_docker_config
    yield home / _ENROOT_CREDENTIALS_PATH, _update_enroot_credentials
    if entry.is_ngc:
        yield home / _NGC_CONFIG_PATH, _update_ngc_config
    if entry.is_ngc and not entry.secret:
        yield home / _NGC_BACKUP_PATH, _update_ngc_config


@cache
def _has_singularity() -> bool:
    """Return whether SingularityCE is installed.

    Apptainer's `singularity` symlink does not count: Apptainer would import Singularity's file, which would then take
    precedence over Docker's.
    """
    executables = (Path(directory, "singularity") for directory in (*os.get_exec_path(), "/usr/local/bin"))
    return any(
        os.path.isfile(executable) and executable.resolve().name == executable.name for executable in executables
    )


def _update_docker_config(text: str, entry: CredentialEntry) -> str:
    config = json.loads(text.strip() or "{}")
    auth_key = _DOCKER_AUTH_URLS.get(entry.registry, entry.registry)
    if entry.secret and (config.get("credHelpers") or {}).get(auth_key, config.get("credsStore")):
        raise HostError("names a credential helper, so a key there would be ignored. Use `docker login`.")
    current_auths = config.get("auths") or {}
    auths = {
        url: auth for url, auth in current_auths.items() if _get_registry_host(url) != _get_registry_host(auth_key)
    }
    if entry.secret:
        auths[auth_key] = {"auth": encode_basic_auth(entry.secret, entry.username)}
    return text if auths == current_auths else json.dumps({**config, "auths": auths}, indent="\t") + "\n"


def _get_registry_host(url: str) -> str:
    return url.split("://")[-1].partition("/")[0]


def _update_enroot_credentials(text: str, entry: CredentialEntry) -> str:
    """Return the netrc `text` with `entry`. Its host names have no port, and the first match takes effect."""
    if entry.secret.startswith("$"):
        raise HostError("cannot store a password that starts with $: enroot would run it as a command.")
    for host in reversed(_ENROOT_HOSTS.get(entry.registry, [entry.registry.partition(":")[0]])):
        line = f"machine {host} login {entry.username} password {entry.secret}\n" if entry.secret else ""
        pattern = rf"(?m)^[ \t]*machine\s+{re.escape(host)}\s+login\s+{re.escape(entry.username)}\s+password\s+.*\n?"
        if "".join(re.findall(pattern, text)) != line:
            text = line + re.sub(pattern, "", text)
    return text


def _update_ngc_config(text: str, entry: CredentialEntry) -> str:
    config = configparser.RawConfigParser()
    config.read_string(text)
    original = dict(config[_NGC_SECTION]) if config.has_section(_NGC_SECTION) else {}
    api_key = entry.secret.replace("%", "%%")  # the CLI reads it with interpolation
    updated = dict(original)
    if original.get("apikey", "") != api_key:
        # The name and id describe the old key, and the CLI rejects an org without a key.
        stale_options = ("apikey", "key_id", "key_name", *(() if api_key else ("org", "org_display_name", "team")))
        updated = {name: value for name, value in original.items() if name not in stale_options}
    if api_key:
        updated = {"format_type": "ascii", **({"org": entry.org} if entry.org else {}), **updated, "apikey": api_key}
    if updated == original:
        return text
    for section in config.sections():  # the CLI keeps a copy under the key's name
        if section != _NGC_SECTION and not api_key and config[section].get("apikey") == original.get("apikey"):
            config.remove_section(section)
    config[_NGC_SECTION] = updated
    config.write(output := io.StringIO())
    return output.getvalue()


def has_registry_credential(home: Path, registry: str) -> bool:
    """Return whether Docker's configuration in `home` has a credential for `registry`."""
    return home / _DOCKER_CONFIG_PATH in compute_credential_edits(home, CredentialEntry(registry, "")).texts_by_path
