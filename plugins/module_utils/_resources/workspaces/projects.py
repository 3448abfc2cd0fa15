"""Creates and updates a user's Docker Compose projects in ~/Projects. All of this code runs as that user.

A record in each project has the digests of the installed files, so that unmodified files can be updated from the
template, even after the project is renamed.
"""

from __future__ import annotations

import base64
import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

from ..._utils import filesystem
from ..._utils.errors import HostError
from ..._utils.serialization import serialize, store_as

TEMPLATE_CATALOG_DIRECTORY = Path("/usr/local/share/gpufleet/workspaces")  # read by the command gpufleet-workspace
PORT_RECORD_PATH = Path("/var/lib/gpufleet/workspace-ports.json")  # the first port of each user
PORTS_PER_USER = 10
ENV_FILE_PATH = "repo/.env"

_PROJECT_RECORD_NAME = ".gpufleet.json"
_COMPOSE_FILE_PATH = "repo/docker-compose.yml"


@dataclass(frozen=True)
class WorkspaceTemplate:
    """The files and directories of a Docker Compose project."""

    name: str
    """The name of the project directory."""
    files: dict[str, str] = field(default_factory=dict)
    """The content of each file, by its path in the project."""
    binary_files: tuple[str, ...] = field(default=(), metadata=store_as("binary"))
    """The paths of the files whose content is base64-encoded."""
    executable_files: tuple[str, ...] = field(default=(), metadata=store_as("executable"))
    """The paths of the executable files."""
    directories: tuple[str, ...] = field(default=(), metadata=store_as("folders"))
    """The empty directories to create."""

    @cached_property
    def digest(self) -> str:
        """Return the SHA-256 digest that identifies this version of the template."""
        return _hash_bytes(json.dumps(serialize(self), sort_keys=True).encode())

    def render_files(self, values: Mapping[str, str]) -> dict[str, bytes]:
        """Return the content of each file. In .env, each @NAME@ is replaced with its entry in `values`."""
        env_text = re.sub(
            r"@([A-Z_]+)@", lambda match: values.get(match[1], match[0]), self.files.get(ENV_FILE_PATH, "")
        )
        texts = self.files | {ENV_FILE_PATH: env_text}
        return {
            name: base64.b64decode(text) if name in self.binary_files else text.encode() for name, text in texts.items()
        }

    def get_file_mode(self, name: str) -> int:
        """Return the permission bits for the file `name`."""
        return 0o600 if name == ENV_FILE_PATH else 0o755 if name in self.executable_files else 0o644


@dataclass(frozen=True)
class WorkspaceProject:
    """A user's copy of a template, with the record that is stored in it."""

    directory: Path
    record: dict[str, Any]

    def compute_file_updates(self, template: WorkspaceTemplate) -> dict[str, bytes]:
        """Return the new content of each file that differs in `template` and that the user has not modified.

        Each host applies a template version only once, so that hosts that share a home do not revert each other.
        """
        if self.record.get("hosts", {}).get(os.uname().nodename) == template.digest:
            return {}
        if not (self.directory / "repo").is_dir():
            return {}
        contents = template.render_files(self._get_placeholder_values(template))
        recorded_digests = self.record.get("files", {})
        # The new content also counts as unmodified: an interrupted run may have written the file but not the record.
        unmodified = {
            name: content
            for name, content in contents.items()
            if self._hash_file(name) in (recorded_digests.get(name), _hash_bytes(content))
        }
        if _COMPOSE_FILE_PATH in contents and _COMPOSE_FILE_PATH not in unmodified:
            # A modified Compose file may use variables that the template no longer defines.
            unmodified.pop(ENV_FILE_PATH, None)
        return {
            name: content for name, content in unmodified.items() if recorded_digests.get(name) != _hash_bytes(content)
        }

    def write_files(self, template: WorkspaceTemplate, contents: Mapping[str, bytes]) -> None:
        """Write `contents`, a mapping from path to content, and record them as installed from `template`."""
        for name, content in contents.items():
            filesystem.write_file(self.directory / name, content, template.get_file_mode(name))
        filesystem.write_record(
            self.directory / _PROJECT_RECORD_NAME,
            name=template.name,
            files=self.record.get("files", {}) | {name: _hash_bytes(content) for name, content in contents.items()},
            values=self.record.get("values", {}),
            hosts=self.record.get("hosts", {}) | {os.uname().nodename: template.digest},
        )

    def _get_placeholder_values(self, template: WorkspaceTemplate) -> dict[str, str]:
        defaults = {
            "PROJECT": to_slug(template.name),
            "PORT": "",
            "SHARED_MEMORY": _get_shared_memory_size(),
            "GROUPS": _format_groups(),
        }
        return {**defaults, **self.record.get("values", {}), "UID": str(os.geteuid()), "GID": str(os.getegid())}

    def _hash_file(self, name: str) -> str | None:
        """Return the digest of the file `name`, None if it is missing, or "" if it is not a regular file."""
        path = self.directory / name
        if not os.path.lexists(path):
            return None
        return _hash_bytes(path.read_bytes()) if path.is_file() and not path.is_symlink() else ""


def iter_projects(home: Path) -> Iterator[WorkspaceProject]:
    """Yield each project in `home` that has a record. Raise `HostError` for a malformed record."""
    for path in sorted(home.glob(f"Projects/[!.]*/{_PROJECT_RECORD_NAME}")):
        record = filesystem.read_record(path)
        if not all(isinstance(record.get(key, {}), dict) for key in ("files", "values", "hosts")):
            raise HostError(f"{path} is damaged. Restore it, or remove it.")
        yield WorkspaceProject(path.parent, record)


def create_project(template: WorkspaceTemplate, directory: Path, first_port: int | None) -> None:
    """Create a project from `template` at `directory`, atomically.

    It gets a Compose project name, and a port counted from `first_port`, that none of the user's other projects has.
    """
    other_env_text = "".join(_read_env_file(path) for path in directory.parent.glob(f"[!.]*/{ENV_FILE_PATH}"))
    used_values = set(re.findall(r"(?m)^(?:PROJECT_NAME|JUPYTER_PORT)=\W*([\w-]+)", other_env_text))
    names = (to_slug(directory.name) + (f"-{number}" if number > 1 else "") for number in count(1))
    ports = map(str, range(first_port, first_port + PORTS_PER_USER) if first_port else ())
    values = {
        "PROJECT": next(name for name in names if name not in used_values),
        "PORT": next((port for port in ports if port not in used_values), ""),
        "SHARED_MEMORY": _get_shared_memory_size(),
        "GROUPS": _format_groups(),
    }
    temporary_project = WorkspaceProject(
        directory.with_name(f".{directory.name}.{os.uname().nodename}.new"), {"values": values}
    )
    filesystem.remove_tree(temporary_project.directory)
    for name in ("repo", *template.directories):
        (temporary_project.directory / name).mkdir(parents=True, exist_ok=True)
    temporary_project.write_files(template, temporary_project.compute_file_updates(template))
    with suppress(FileExistsError):  # it may also be a symlink to a share that is not mounted
        (directory.parent.parent / "Datasets").mkdir()
    temporary_project.directory.rename(directory)


def to_slug(name: str) -> str:
    """Convert `name` to a valid Compose project name."""
    return re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-") or "project"


def _format_groups() -> str:
    """Return the user's supplementary gids, separated by commas."""
    return ",".join(map(str, sorted(set(os.getgroups()) - {os.getegid()})))


def _get_shared_memory_size() -> str:
    return f"{os.sysconf('SC_PHYS_PAGES') * os.sysconf('SC_PAGE_SIZE') // 2**21}m"


def _hash_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _read_env_file(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace") + "\n" if path.is_file() else ""
