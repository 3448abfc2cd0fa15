"""The `workspaces` resource type: Docker Compose projects that are installed once and then belong to their user.

A record in the home prevents a deleted project from being installed again.
"""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ..._core.change import Change
from ..._core.host_context import HostContext
from ..._core.resource_type import ResourceType
from ..._utils import filesystem
from ..._utils.errors import HostError
from ..._utils.serialization import serialize, store_as
from ..users import homes, selection
from ..users.homes import UserHome
from ..users.selection import UserSelector
from . import projects
from .projects import PORT_RECORD_PATH, PORTS_PER_USER, TEMPLATE_CATALOG_DIRECTORY, WorkspaceTemplate

_INSTALLED_TEMPLATES_PATH = ".local/state/gpufleet/workspaces.json"
_BASE_PORTS = range(11000, 27000, PORTS_PER_USER)  # below MongoDB's, torchrun's and the ephemeral ports


@dataclass(frozen=True)
class WorkspacesSpec:
    """The project templates, and the users who get them."""

    users: UserSelector = field(default_factory=UserSelector)
    """The users who get every project."""
    templates: tuple[WorkspaceTemplate, ...] = ()
    """The project templates."""
    absent_templates: tuple[str, ...] = field(default=(), metadata=store_as("absent"))
    """The names of the templates to remove from the host's catalog."""


def plan_workspace_changes(host: HostContext, spec: WorkspacesSpec) -> Iterator[Change]:
    """Yield the changes that bring the template catalog, the port record and users' projects to `spec`."""
    yield from _plan_template_catalog(spec)
    users = selection.resolve_users_with_homes(host, spec.users) if spec.templates else []
    reserved_ports = filesystem.read_record(PORT_RECORD_PATH).get("users", {})
    if (ports := allocate_ports(reserved_ports, users)) != reserved_ports:
        summary = f"reserve ports for {len(ports) - len(reserved_ports)} user(s)"
        yield Change(summary, partial(filesystem.write_record, PORT_RECORD_PATH, users=ports))
    for template in spec.templates:
        for user in users:
            summary = f"deliver workspace {template.name} to {user}"
            planner = partial(_plan_user_workspace, template, ports.get(user), summary)
            yield from homes.plan_home_changes(host, user, planner, summary)


def allocate_ports(reserved_ports: dict[str, int], users: Iterable[str]) -> dict[str, int]:
    """Return `reserved_ports` with a first port added for each of `users` who has none.

    The port derives from a hash of the user name, so it is the same on every host unless there is a collision.
    """
    ports, used_ports = dict(reserved_ports), set(reserved_ports.values())
    for user in users:
        if user not in ports and len(used_ports) < len(_BASE_PORTS):
            index = zlib.crc32(user.encode())
            while (port := _BASE_PORTS[index % len(_BASE_PORTS)]) in used_ports:
                index += 1
            ports[user] = port
            used_ports.add(port)
    return ports


def _plan_template_catalog(spec: WorkspacesSpec) -> Iterator[Change]:
    for template in spec.templates:
        path, record = TEMPLATE_CATALOG_DIRECTORY / f"{template.name}.json", serialize(template)
        if filesystem.read_record(path) != record:
            yield Change(f"offer the template {template.name}", partial(filesystem.write_record, path, **record))
    for name in spec.absent_templates:
        if (path := TEMPLATE_CATALOG_DIRECTORY / f"{name}.json").exists():
            yield Change(f"withdraw the template {name}", path.unlink)


def _plan_user_workspace(
    template: WorkspaceTemplate, first_port: int | None, summary: str, home: UserHome
) -> Iterator[Change]:
    copies = [project for project in projects.iter_projects(home.path) if project.record.get("name") == template.name]
    if template.name not in _read_installed_templates(home):
        directory = home.path / "Projects" / template.name
        if os.path.lexists(directory) and not copies:
            raise HostError(f"{directory} exists, and gpufleet did not create it.")
        yield Change(summary, partial(_install_workspace, template, home, None if copies else directory, first_port))
    for project in copies:
        if contents := project.compute_file_updates(template):
            yield Change(
                f"update {', '.join(contents)} in {project.directory}", partial(project.write_files, template, contents)
            )


def _read_installed_templates(home: UserHome) -> list[str]:
    return list(filesystem.read_record(home.path / _INSTALLED_TEMPLATES_PATH).get("names", ()))


def _install_workspace(
    template: WorkspaceTemplate, home: UserHome, directory: Path | None, first_port: int | None
) -> None:
    """Create the project at `directory`, and record it. `directory` is None if an interrupted run created it."""
    if directory:
        projects.create_project(template, directory, first_port)
    filesystem.write_record(
        home.path / _INSTALLED_TEMPLATES_PATH, names=[*_read_installed_templates(home), template.name]
    )


WORKSPACES = ResourceType("workspaces", WorkspacesSpec, plan_workspace_changes)
"""Install Docker Compose projects in users' homes.

Installs each project once, in C(~/Projects), as the user. Later runs update only files that the user has not modified.

In C(repo/.env), C(@UID@), C(@GID@), C(@GROUPS@), C(@PROJECT@), C(@PORT@) and C(@SHARED_MEMORY@) are replaced with the
user's values.

Stores each template on the host, for the command C(gpufleet-workspace).

Examples:
    - name: Deliver a project
      gpufleet.stack.workspaces:
        site: {prefix: /opt/gpufleet}
        workspaces:
          users: {users: [user1]}
          templates:
            - {name: Sample, files: {repo/.env: "USER_ID=@UID@"}}
"""
