"""Defines `gpufleet_workspaces`: Docker Compose projects for users."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator

from ..._config import scalars
from ..._config.issues import ValidationIssue, find_duplicate_items
from ..._config.model import ConfigModel
from ..._config.scalars import OneOrMany
from ..docker.config import DockerConfig
from ..gpu.config import GpuConfig


def _validate_directory(path: str) -> str:
    if not Path(path).is_dir():
        raise ValueError(f"{path} is not a directory. Paths are relative to the inventory.")
    return path


def _normalize_shm_size(text: str) -> str:
    if not (match := re.fullmatch(r"([1-9]\d*) ?([mg])(i?b)?", text.strip().lower())):
        raise ValueError(f"{text!r} is not a size. Write it like 16g or 512m.")
    return match[1] + match[2]


class WorkspaceConfig(ConfigModel):
    """Declares one project template."""

    name: scalars.DirectoryName
    """The name of its directory in `~/Projects`."""
    python: scalars.PythonVersion = "3.12"
    """The Python version in the container."""
    pip: OneOrMany[scalars.PipRequirement] = ()
    """Its `requirements.txt` lines. A framework is pinned to a build that supports the host's GPUs and driver."""
    base_image: scalars.ImageReference | None = None
    """An image with `python`, `pip` and `useradd`. Defaults to Docker's `python:<version>-slim`."""
    shm_size: Annotated[str, AfterValidator(_normalize_shm_size)] | None = None
    """The size of `/dev/shm`, like `16g`. Defaults to half of the host's memory."""
    x11: bool | None = None
    """Forwards X11 to users who connect with `ssh -Y`. Enabled by default; `true` also overrides sshd's refusal."""
    template: Annotated[scalars.ControllerPath, AfterValidator(_validate_directory)] | None = None
    """A controller directory, copied over the project's `repo/`. With a Compose file it is the whole project."""
    state: Literal["present", "absent"] = "present"
    """`absent` removes the template from the host. Users keep their projects."""

    @property
    def uses_x11(self) -> bool:
        """Return whether X11 forwarding is enabled, explicitly or by default."""
        return self.x11 is not False


class WorkspacesConfig(DockerConfig, GpuConfig):
    """Defines the variables of the role workspaces."""

    workspaces: OneOrMany[WorkspaceConfig] = ()
    """Docker Compose projects, copied to the home of each user who has Docker."""


def validate_workspaces(config: WorkspacesConfig) -> Iterator[ValidationIssue]:
    """Yield an issue for each workspace name that is used twice in `config`."""
    return find_duplicate_items(config, "workspaces", "name")
