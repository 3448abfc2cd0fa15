"""Determines where sshd reads a user's public keys, and which of its settings would refuse the user."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Collection, Iterator, Mapping
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from ..._core.host_context import HostContext
from ..._utils import process
from ..._utils.errors import HostError
from ..users.homes import UserHome
from . import sshd

DEFAULT_KEY_FILE = ".ssh/authorized_keys"

_DEFAULT_KEY_FILES = (DEFAULT_KEY_FILE, ".ssh/authorized_keys2")
_DIRECTIVE_PATTERN = re.compile(r"(?m)^[ \t]*(\w+)[ \t=]+(.*)$")
_LOGIN_KEYWORDS = {"allowusers", "allowgroups", "denyusers", "denygroups", "pubkeyauthentication", "authorizedkeysfile"}
_MAX_INCLUDE_DEPTH = 16  # as in sshd
_COMMAND_TIMEOUT_SECONDS = 30


class SshdConfig:
    """A lazily read view of sshd's configuration files and effective settings."""

    def __init__(self, host: HostContext) -> None:
        self._host = host
        self._settings_by_user: dict[str, dict[str, list[str]]] = {}

    @property
    def has_login_restrictions(self) -> bool:
        """Return whether any file has a keyword that `find_login_refusal` evaluates."""
        return not _LOGIN_KEYWORDS.isdisjoint(self._directives)

    def is_allowed_group(self, group: str) -> bool:
        """Return whether `group` matches an `AllowGroups` pattern in any file or `Match` block."""
        return _match_any([group], self._directives.get("allowgroups", ()))

    def list_key_files(self, home: UserHome) -> dict[Path, bool]:
        """Return each file that sshd may read for `home.user`, and whether it is specific to that user.

        Every `Match` block counts, since a later connection can come from any address.
        """
        patterns = (*_DEFAULT_KEY_FILES, *self._directives.get("authorizedkeysfile", ()))
        return {
            home.path / _expand_tokens(pattern, home): not pattern.startswith("/") or bool(re.search("%[huU]", pattern))
            for pattern in patterns
            if pattern != "none"
        }

    def run_keys_command(self, home: UserHome, key_tokens: Mapping[str, str]) -> str:
        """Return the output of `AuthorizedKeysCommand` for `home.user` and `key_tokens`, or "" if it is not set."""
        if "authorizedkeyscommand" not in self._directives:
            return ""
        settings = self._get_settings(home.user)
        argv = [_expand_tokens(word, home, key_tokens) for word in settings.get("authorizedkeyscommand", ["none"])]
        if argv == ["none"]:
            return ""
        if argv[1:] == []:
            argv.append(home.user)
        command_user = _expand_tokens(settings["authorizedkeyscommanduser"][0], home)
        result = process.run_command(["runuser", f"--user={command_user}", "--", *argv], _COMMAND_TIMEOUT_SECONDS)
        if result.is_timed_out:
            raise HostError(
                f"sshd's AuthorizedKeysCommand {argv[0]} timed out after {_COMMAND_TIMEOUT_SECONDS} seconds."
            )
        return result.stdout

    def find_login_refusal(self, user: str, groups: Collection[str]) -> tuple[str, str] | None:
        """Return the sshd setting that refuses `user`, a member of `groups`, and the fix; or None if there is none.

        The login is assumed to use a key in `DEFAULT_KEY_FILE`.
        """
        settings = self._get_settings(user)
        for kind, names in (("Users", [user]), ("Groups", groups)):
            denied, allowed = (settings.get(f"{verb}{kind.lower()}", []) for verb in ("deny", "allow"))
            if _match_any(names, [pattern for pattern in denied if "@" not in pattern]):
                return f"Deny{kind} {' '.join(denied)}", f"Change Deny{kind} in sshd's configuration."
            if allowed and not _match_any(names, [pattern.partition("@")[0] for pattern in allowed]):
                fix = "Add one of those groups to the user's `groups`." if kind == "Groups" else "Add the user to it."
                return f"Allow{kind} {' '.join(allowed)}", fix
        if settings.get("pubkeyauthentication") == ["no"]:
            return "PubkeyAuthentication no", "Set it to yes in sshd's configuration."
        key_files = settings.get("authorizedkeysfile", [DEFAULT_KEY_FILE])
        if not any(pattern.endswith(DEFAULT_KEY_FILE) for pattern in key_files):
            return f"AuthorizedKeysFile {' '.join(key_files)}", f"Add {DEFAULT_KEY_FILE} to it."
        return None

    @cached_property
    def _directives(self) -> dict[str, list[str]]:
        """Return the arguments of each lower-case keyword, collected from all files and `Match` blocks."""
        directives: dict[str, list[str]] = {}
        for keyword, arguments in _read_directives(sshd.SSHD_CONFIG_PATH, 0):
            directives.setdefault(keyword, []).extend(arguments)
        return directives

    def _get_settings(self, user: str) -> dict[str, list[str]]:
        """Return the effective settings for `user`. Without a `Match` block, one `sshd -T` serves all users."""
        cache_key = user if "match" in self._directives else ""
        if cache_key not in self._settings_by_user:
            settings = self._settings_by_user[cache_key] = {}
            connection_spec = f"user={user},host=client.invalid,addr=192.0.2.1"
            output = self._host.get_command_output("sshd", "-T", "-C", connection_spec) or ""
            for keyword, arguments in _DIRECTIVE_PATTERN.findall(output):
                settings.setdefault(keyword.lower(), []).extend(arguments.split())
        return self._settings_by_user[cache_key]


def _read_directives(path: Path, depth: int) -> Iterator[tuple[str, list[str]]]:
    if depth > _MAX_INCLUDE_DEPTH or not os.path.isfile(path):
        return
    for keyword, text in _DIRECTIVE_PATTERN.findall(path.read_text(errors="replace")):
        arguments = [word.strip('"') for word in re.findall(r'"[^"]*"|\S+', re.sub(r"\s#.*", "", text))]
        if keyword.lower() != "include":
            yield keyword.lower(), arguments
            continue
        for pattern in arguments:
            for included_path in sorted(glob.glob(str(sshd.SSHD_CONFIG_PATH.parent / pattern))):
                yield from _read_directives(Path(included_path), depth + 1)


def _expand_tokens(pattern: str, home: UserHome, key_tokens: Mapping[str, str] | None = None) -> str:
    tokens = {"%": "%", "h": str(home.path), "u": home.user, "U": str(home.uid), **(key_tokens or {})}
    return re.sub(r"%(.)", lambda match: tokens.get(match[1], ""), re.sub(r"^~/", "%h/", pattern))


def _match_any(names: Collection[str], patterns: Collection[str]) -> bool:
    return any(fnmatchcase(name, pattern) for name in names for pattern in patterns)
