"""The command `gpufleet-workspace`, which creates a project from a workspace template."""

from __future__ import annotations

import argparse
import os
import pwd
import shlex
import sys
from pathlib import Path

from .._resources.workspaces import projects
from .._resources.workspaces.projects import PORT_RECORD_PATH, TEMPLATE_CATALOG_DIRECTORY, WorkspaceTemplate
from .._utils import filesystem
from .._utils.errors import HostError
from .._utils.serialization import deserialize


def main() -> None:
    """Create the project that the command-line arguments name in ~/Projects."""
    template_names = sorted(path.stem for path in TEMPLATE_CATALOG_DIRECTORY.glob("[!.]*.json"))
    parser = argparse.ArgumentParser(description="Create a Docker Compose project in ~/Projects.")
    parser.add_argument("name", help="the name of the new directory")
    default_template = template_names[0] if len(template_names) == 1 else None
    parser.add_argument(
        "-t", "--template", choices=template_names, default=default_template, required=not default_template
    )
    arguments = parser.parse_args()
    if "/" in arguments.name or not arguments.name.strip() or arguments.name.startswith("."):
        parser.error("Invalid name: expected a directory name that has no / and does not start with a dot.")
    directory = Path.home() / "Projects" / arguments.name
    try:
        if os.path.lexists(directory):
            raise HostError(f"{directory} exists. Choose another name.")
        first_port = filesystem.read_record(PORT_RECORD_PATH).get("users", {}).get(pwd.getpwuid(os.getuid()).pw_name)
        record = filesystem.read_record(TEMPLATE_CATALOG_DIRECTORY / f"{arguments.template}.json")
        projects.create_project(deserialize(WorkspaceTemplate, record), directory, first_port)
    except (HostError, OSError) as error:
        sys.exit(f"{parser.prog}: {error}")
    print(f"cd {shlex.quote(str(directory / 'repo'))} && docker compose up -d")
