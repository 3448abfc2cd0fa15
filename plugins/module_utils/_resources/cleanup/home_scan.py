"""Finds the files in home directories that hard-code a generation: venvs, Jupyter kernels and `conda init` blocks."""

from __future__ import annotations

import os
import pwd
import re
import stat
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from ..._utils import prefix_owner

_MAX_DEPTH = 6
_MAX_DIRECTORY_COUNT = 20_000  # for each home; the search is breadth-first
_MAX_ENTRY_COUNT = 2_000  # for each directory; a larger one is assumed to be a dataset
_MAX_FILE_SIZE = 2**18
_SKIPPED_DIRECTORIES = {".git", "node_modules", "site-packages", "__pycache__", "pkgs"}
_CONFIG_FILES = (
    *(".bashrc", ".bash_profile", ".profile", ".zshrc", ".tcshrc", ".cshrc", ".config/fish/config.fish"),
    ".local/share/jupyter/kernels/*/kernel.json",
)
_NETWORK_FILE_SYSTEMS = {"nfs", "nfs4", "lustre", "gpfs", "beegfs", "ceph", "cifs", "panfs", "wekafs"}
_FIRST_USER_UID = 1000


def find_dependent_files(*, include_network_homes: bool) -> list[tuple[str, str]]:
    """Return the results of `scan_home` for all homes. Network mounts are skipped unless `include_network_homes`."""
    skipped_mounts = () if include_network_homes else _get_network_mounts()
    dependents: list[tuple[str, str]] = []
    # $HOME may differ from the passwd entry, and is the only home that an unprivileged account searches.
    user_names = {str(Path.home()): ""} | {account.pw_dir: account.pw_name for account in _get_accounts()}
    for home, user_name in user_names.items():
        if not f"{os.path.realpath(home)}/".startswith(skipped_mounts):
            with prefix_owner.switch_user(user_name):  # root may be squashed, and must not follow a user's symlinks
                dependents += scan_home(Path(home))
    return dependents


def scan_home(home: Path) -> Iterator[tuple[str, str]]:
    """Yield a description of each venv and config file in `home`, with the text that may name a generation."""
    for venv in _find_venvs(home):
        python_home = re.findall(r"(?m)^home\s*=\s*(.*)", _read_text(venv / "pyvenv.cfg"))
        yield f"the venv {str(venv)!r}", "\n".join(python_home)
    for pattern in _CONFIG_FILES:
        with suppress(OSError):
            for path in home.glob(pattern):
                yield f"the file {str(path)!r}", re.sub(r"(?m)^\s*#.*", "", _read_text(path))


def _get_accounts() -> list[pwd.struct_passwd]:
    """Return the accounts whose homes root searches. LDAP may not enumerate, so /home/* is looked up too."""
    if os.geteuid():
        return []
    accounts = {account.pw_name: account for account in pwd.getpwall()}
    parents = {Path(account.pw_dir).parent for account in accounts.values() if account.pw_uid >= _FIRST_USER_UID}
    for parent in sorted({*parents, Path("/home")} - {Path("/")}):
        for directory in parent.glob("*"):
            with suppress(OSError, KeyError):
                account = pwd.getpwuid(directory.stat().st_uid)
                accounts.setdefault(account.pw_name, account)
    return [account for account in accounts.values() if account.pw_uid >= _FIRST_USER_UID or _is_home_owner(account)]


def _is_home_owner(account: pwd.struct_passwd) -> bool:
    with suppress(OSError):
        return os.stat(account.pw_dir).st_uid == account.pw_uid
    return False


def _get_network_mounts() -> tuple[str, ...]:
    mounts = map(str.split, os.fsdecode(Path("/proc/self/mounts").read_bytes()).split("\n")[:-1])
    return tuple(f"{fields[1]}/" for fields in mounts if fields[2] in _NETWORK_FILE_SYSTEMS)


def _find_venvs(home: Path) -> Iterator[Path]:
    """Yield the venvs below `home`. Symlinks are followed, since ~/venvs often points to a larger file system."""
    queue = deque([(str(home), 0)])
    visited: set[tuple[int, int]] = set()
    while queue and len(visited) < _MAX_DIRECTORY_COUNT:
        directory, depth = queue.popleft()
        with suppress(OSError):
            status = os.stat(directory)
            if not stat.S_ISDIR(status.st_mode) or (status.st_dev, status.st_ino) in visited:
                continue
            visited.add((status.st_dev, status.st_ino))
            if os.path.isfile(f"{directory}/pyvenv.cfg"):
                yield Path(directory)
                if depth:
                    continue
            if depth < _MAX_DEPTH:
                with os.scandir(directory) as entries:
                    queue += (
                        (entry.path, depth + 1)
                        for entry in islice(entries, _MAX_ENTRY_COUNT)
                        if entry.name not in _SKIPPED_DIRECTORIES and not entry.is_file(follow_symlinks=False)
                    )


def _read_text(path: Path) -> str:
    """Return the start of `path` if it is a regular file. O_NONBLOCK keeps a FIFO from blocking the run."""
    with suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            return file.read(_MAX_FILE_SIZE).decode(errors="replace")
    return ""
