"""Combines the variables that the role docker_users reads."""

from ..docker.config import DockerConfig
from ..slurm.config import SlurmConfig


class DockerUsersConfig(DockerConfig, SlurmConfig):
    """The role has no variable of its own."""
