"""Edits files in the `authorized_keys` format. Lines that the declaration does not mention are preserved."""

from __future__ import annotations

import os
import stat
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from pathlib import Path

from ..._core.change import Change
from ..._utils import filesystem
from ..users.homes import UserHome
from .sshd_config import DEFAULT_KEY_FILE


def get_key_body(line: str) -> str:
    """Return the base64 field of `line`, which identifies a key under any options and comment."""
    return next((word for word in line.split() if word.startswith("AAAA")), "")


def read_lines(path: Path) -> list[str]:
    """Return the lines of `path` in any encoding. A FIFO or a directory has none; a symlink loop raises OSError."""
    try:
        is_regular = stat.S_ISREG(path.stat().st_mode)
    except (FileNotFoundError, NotADirectoryError):
        return []
    return list(map(os.fsdecode, path.read_bytes().splitlines())) if is_regular else []


def extract_tokens(lines: Sequence[str]) -> set[str]:
    """Return the words of `lines` outside comments, which include the body of each key."""
    return {word for line in lines if not line.lstrip().startswith("#") for word in line.split()}


def merge_keys(lines: Sequence[str], keys: Sequence[str], removed_bodies: Collection[str] = ()) -> list[str]:
    """Return `lines` with `keys` and without `removed_bodies`. A key's declared options replace those in `lines`."""
    merged_lines = [line for line in lines if extract_tokens([line]).isdisjoint(removed_bodies)]
    for body in dict.fromkeys(map(get_key_body, keys)):
        declared_lines = [key for key in keys if get_key_body(key) == body and body not in removed_bodies]
        declared_options = list(map(_get_options, declared_lines))
        if any(declared_options):
            merged_lines = [
                line
                for line in merged_lines
                if body not in extract_tokens([line]) or _get_options(line) in declared_options
            ]
        for key in declared_lines:
            current_options = [_get_options(line) for line in merged_lines if body in extract_tokens([line])]
            if not current_options or (any(declared_options) and _get_options(key) not in current_options):
                merged_lines.append(key)
    return merged_lines


def plan_ssh_key_additions(
    keys: Sequence[str], revoked_keys: Sequence[str], summary: str, home: UserHome
) -> Iterator[Change]:
    """Yield a change named `summary` if the key file in `home` lacks any of `keys` that is not in `revoked_keys`."""
    revoked_bodies = set(map(get_key_body, revoked_keys))
    keys = [key for key in keys if get_key_body(key) not in revoked_bodies]
    path = home.path / DEFAULT_KEY_FILE
    if merge_keys(lines := read_lines(path), keys) != lines:
        yield Change(summary, partial(update_key_file, path, keys, ()))


def update_key_file(path: Path, keys: Sequence[str], removed_bodies: Collection[str]) -> None:
    """Add `keys` to `path` and remove `removed_bodies`, even if its owner made the parent directory read-only."""
    path.parent.mkdir(0o700, exist_ok=True)
    path = path.resolve()
    content = os.fsencode("\n".join([*merge_keys(read_lines(path), keys, removed_bodies), ""]))
    directory_mode = stat.S_IMODE(path.parent.stat().st_mode)
    is_read_only = not directory_mode & stat.S_IWUSR
    if is_read_only:
        path.parent.chmod(directory_mode | stat.S_IWUSR)
    try:
        previous_stat = path.stat() if os.geteuid() == 0 and path.exists() else None
        filesystem.write_file(path, content, stat.S_IMODE(previous_stat.st_mode) if previous_stat else 0o600)
        if previous_stat:  # sshd reads the file as the user, so preserve its owner
            os.chown(path, previous_stat.st_uid, previous_stat.st_gid)
    finally:
        if is_read_only:
            path.parent.chmod(directory_mode)


def _get_options(line: str) -> list[str]:
    """Return the words of `line` before the key type."""
    return line.partition(get_key_body(line))[0].split()[:-1]
