"""Removes a user's SSH keys from every source that sshd reads."""

from __future__ import annotations

import base64
import errno
import hashlib
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from pathlib import Path

from ..._core.change import Change
from ..._core.host_context import HostContext
from ..._utils.errors import HostError
from ..users.homes import UserHome
from . import authorized_keys
from .sshd_config import DEFAULT_KEY_FILE, SshdConfig


def plan_key_revocation(
    host: HostContext, sshd_config: SshdConfig, home: UserHome, keys: Sequence[str], replacement_keys: Sequence[str]
) -> Iterator[Change]:
    """Yield the changes that revoke `keys` for `home.user`, regardless of who added them.

    `replacement_keys` are added first. A source that gpufleet must not or cannot edit is added to `host.failures`.
    """
    bodies = set(map(authorized_keys.get_key_body, keys))
    for path, is_per_user in sshd_config.list_key_files(home).items():
        with host.collect_failure(f"revoke SSH keys of {home.user} in {path}"):
            if bodies.isdisjoint(list_key_bodies(home, path)):
                continue
            if not is_per_user:
                raise HostError("that file is shared by all users. Remove the key from it manually.")
            yield Change(
                f"revoke SSH keys of {home.user} in {path}",
                partial(_update_key_file, home, path, replacement_keys, bodies),
                is_revocation=True,
            )
    with host.collect_failure(f"revoke SSH keys of {home.user}"):
        if any(body in sshd_config.run_keys_command(home, _get_key_tokens(body)).split() for body in bodies):
            raise HostError(
                "sshd's AuthorizedKeysCommand still returns a revoked key. Remove it from that command's source."
            )


def plan_key_removal(home: UserHome, bodies: Collection[str], replacement_keys: Sequence[str]) -> Change:
    """Return the change that adds `replacement_keys` to `home` and then removes the managed keys in `bodies`."""
    update = partial(_update_key_file, home, home.path / DEFAULT_KEY_FILE, replacement_keys, bodies)
    return Change(f"remove {len(bodies)} undeclared SSH key(s) of {home.user}", update, is_revocation=True)


def list_key_bodies(home: UserHome, path: Path) -> set[str]:
    """Return the base64 field of each key in `path`, which is a key file of `home.user`."""
    with _switch_to_owner(home, path):
        try:
            tokens = authorized_keys.extract_tokens(authorized_keys.read_lines(path))
        except OSError as error:
            if error.errno != errno.ELOOP:  # sshd reads nothing through a symlink loop either
                raise
            return set()
    return set(filter(authorized_keys.get_key_body, tokens))


def _update_key_file(
    home: UserHome, path: Path, replacement_keys: Sequence[str], removed_bodies: Collection[str]
) -> None:
    if replacement_keys:
        with home.switch_to_user():
            authorized_keys.update_key_file(home.path / DEFAULT_KEY_FILE, replacement_keys, ())
    with _switch_to_owner(home, path):
        authorized_keys.update_key_file(path, (), removed_bodies)


def _switch_to_owner(home: UserHome, path: Path) -> AbstractContextManager[None]:
    """Switch to `home.user`, unless `path` is outside the home and root owns all of its parent directories.

    An example of such a path is /etc/ssh/keys/NAME.
    """
    with suppress(OSError):
        directories = {*path.parents, *Path(os.path.realpath(path)).parents}
        if home.path not in directories and all(os.lstat(directory).st_uid == 0 for directory in directories):
            return nullcontext()
    return home.switch_to_user()


def _get_key_tokens(body: str) -> dict[str, str]:
    """Return the values of sshd's tokens %k, %t and %f (key, type and fingerprint) for the key `body`."""
    with suppress(ValueError):
        blob = base64.b64decode(body)
        key_type = blob[4 : 4 + int.from_bytes(blob[:4], "big")].decode()
        fingerprint = base64.b64encode(hashlib.sha256(blob).digest()).decode().rstrip("=")
        return {"k": body, "t": key_type, "f": f"SHA256:{fingerprint}"}
    return {"k": body}
