"""Defines `gpufleet_docker`: the shared Docker daemon and the users' rootless daemons."""

from collections.abc import Iterator

from pydantic import Field, JsonValue

from ..._config import scalars
from ..._config.issues import ValidationIssue
from ..._config.model import ConfigModel
from ..._config.scalars import OneOrMany
from ..ngc.config import NgcConfig


class RootlessDockerConfig(ConfigModel):
    """Declares the settings that all rootless daemons have in common."""

    data: scalars.HostPath | None = None
    """A local directory for all users' images and containers. Defaults to each user's home, if that is local."""
    daemon: dict[str, JsonValue] = Field(default={})
    """Settings for the users' daemons. Every user can read them."""
    pull: bool = True
    """Each user's daemon also pulls the declared images when it starts, with that user's credentials."""


class DockerSettings(ConfigModel):
    """Declares the Docker installation of a host."""

    daemon: dict[str, JsonValue] = Field(default={})
    """Settings to merge into `daemon.json`."""
    pull: OneOrMany[scalars.ImageReference] = ()
    """Images to lock, and to pull in advance with the site's credentials."""
    container_toolkit: bool = True
    """Installs NVIDIA's Container Toolkit on hosts that have a GPU and can reach its repository."""
    rootless: RootlessDockerConfig = RootlessDockerConfig()
    """Settings for the daemons of users who have `docker: rootless`."""


class DockerConfig(NgcConfig):
    """Defines the variables of the role docker."""

    docker: DockerSettings | None = None
    """Docker Engine with Compose."""

    @property
    def has_docker(self) -> bool:
        """Return whether the host needs Docker. A user with Docker access implies `gpufleet_docker: {}`."""
        return bool(self.docker) or any(user.has_docker for user in self.users)


def validate_docker(config: DockerConfig) -> Iterator[ValidationIssue]:
    """Yield the issues in the rootless Docker settings of `config`."""
    rootless = (config.docker or DockerSettings()).rootless
    if (rootless.data or "").startswith("~"):
        message = "All users share this directory, so ~ cannot be expanded. Give an absolute path."
        yield ValidationIssue(("docker", "rootless", "data"), message)
    if "data-root" in rootless.daemon:
        key_path = ("docker", "rootless", "daemon", "data-root")
        yield ValidationIssue(key_path, "Daemons cannot share a data root. Set gpufleet_docker.rootless.data.")
