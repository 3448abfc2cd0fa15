"""Implements `init`, which creates a site directory from an example or from the state of existing hosts."""

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Unpack

from ansible_collections.gpufleet.stack.plugins.plugin_utils import _findings

from .._options import InventorySources, Options
from .._results import Result
lazy from .adoption import adopt_hosts

_EXAMPLES_DIRECTORY = Path(_findings.__file__).parents[2] / "inventories"
_ANSIBLE_CONFIG = """\
[defaults]
inventory = .
interpreter_python = auto_silent
callback_result_format = yaml
display_skipped_hosts = false
forks = 25
vars_plugins_enabled = gpufleet.stack.host_group_vars
"""


@dataclass(frozen=True)
class NewSite(Result):
    """The result of `init`.

    The status `failed` means that a host could not be inspected. That host is in the inventory, and declares nothing.
    """

    files: tuple[str, ...] = ()  # those that were written
    groups: Mapping[str, tuple[str, ...]] = field(default_factory=dict)


def examples() -> list[str]:
    """Return the names that `init` accepts as `example`."""
    return sorted(path.name for path in _EXAMPLES_DIRECTORY.iterdir() if path.is_dir())


def init(
    folder: str | os.PathLike[str],
    *,
    example: str | None = None,
    hosts: Sequence[str] = (),
    inventory: InventorySources = None,
    **options: Unpack[Options],
) -> NewSite:
    """Create a site in the new or empty directory `folder`. No host is changed.

    `hosts` have the form `user@name:port`, or are patterns for an existing `inventory`. Without either, the site is a
    copy of `example`, by default `local`.
    """
    path, names = Path(folder), [hosts] if isinstance(hosts, str) else list(hosts)
    try:
        if example and (names or inventory):
            return _build_invalid_result("A site starts from an example or from hosts. Specify only one of them.")
        if path.exists() and (not path.is_dir() or any(entry.name != ".git" for entry in path.iterdir())):
            return _build_invalid_result(f"{path} exists, and is not an empty directory. Specify a new one.")
        if names or inventory:
            site = adopt_hosts(path, names, inventory, options)
        else:
            site = _copy_example(example or "local", path)
        if not site.files:
            return site
        if not (config_path := path / "ansible.cfg").exists():
            config_path.write_text(_ANSIBLE_CONFIG, encoding="utf-8")
    except OSError as error:
        return _build_invalid_result(f"{error.filename or path} cannot be written: {error.strerror}.")
    return replace(site, files=tuple(sorted({*site.files, str(config_path)})))


def _copy_example(example: str, path: Path) -> NewSite:
    if example not in examples():
        return _build_invalid_result(f"There is no example {example!r}. The examples are {', '.join(examples())}.")
    source, files = _EXAMPLES_DIRECTORY / example, []
    for file in source.rglob("*"):
        parts = file.relative_to(source).parts
        if file.is_file() and {"locks", "__pycache__"}.isdisjoint(parts):  # a checkout may have both
            (destination := path.joinpath(*parts)).parent.mkdir(parents=True, exist_ok=True)
            files.append(str(shutil.copyfile(file, destination)))
    return NewSite("ok", files=tuple(files))


def _build_invalid_result(message: str) -> NewSite:
    return NewSite("invalid", errors=(message,))
