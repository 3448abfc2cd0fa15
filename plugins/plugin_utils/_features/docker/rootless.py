"""Plans the packages and files that rootless Docker daemons need."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ....module_utils._commands import rootless_daemon
from ....module_utils._facts.host_facts import HostFacts
from ....module_utils._resources.docker.images import DockerImageSpec
from ....module_utils._resources.docker.rootless_paths import ROOTLESS_GRANTS_DIRECTORY, ROOTLESS_SETTINGS_PATH
from ....module_utils._resources.files.resource import FileSpec
from ....module_utils._utils.errors import HostError
from ....module_utils._utils.json_settings import merge_settings
from ..._feature_api.host_class import HostClass
from ..._feature_api.host_programs import plan_program_files
from ..._feature_api.templates import render_template
from ..users.selectors import select_docker_users
from .config import DockerConfig, DockerSettings

_USER_UNIT_DIRECTORY = "/etc/systemd/user"
_DAEMON_LAUNCHER_PATH = "/usr/local/libexec/gpufleet-dockerd"
_PULL_SCRIPT_PATH = "/usr/local/libexec/gpufleet-docker-pull"
_INHERITED_DAEMON_KEYS = (
    "registry-mirrors",
    "insecure-registries",
    "dns",
    "dns-search",
    "bip",
    "default-address-pools",
)


def list_rootless_packages(host_class: HostClass[DockerConfig], facts: HostFacts) -> tuple[str, ...]:
    """Return the packages that the rootless users of `host_class` need on the host with `facts`."""
    if not select_docker_users(host_class.declaration, "rootless"):
        return ()
    package_names = host_class.system.rootless_docker
    if "rootlesskit" in facts.executables:
        return package_names[1:]  # the first provides rootlesskit, and may conflict with the installed package
    if not package_names:
        raise HostError(
            f"gpufleet has no rootless Docker for {host_class.hardware.os}. "
            "Install rootlesskit, slirp4netns and newuidmap; gpufleet then uses them."
        )
    return package_names


def plan_rootless_files(
    config: DockerConfig, facts: HostFacts, default_settings: Mapping[str, Any], images: Sequence[DockerImageSpec]
) -> Iterator[FileSpec]:
    """Yield the settings, launcher and user units of the rootless daemons in `config`, which pull `images`.

    The declared daemon settings override `default_settings`.
    """
    if not select_docker_users(config, "rootless"):
        return
    docker = config.docker or DockerSettings()
    inherited_settings = {key: value for key, value in docker.daemon.items() if key in _INHERITED_DAEMON_KEYS}
    settings = merge_settings({**default_settings, **inherited_settings}, docker.rootless.daemon)
    yield FileSpec(str(ROOTLESS_SETTINGS_PATH), json.dumps(settings, indent=2) + "\n")
    yield from plan_program_files(_DAEMON_LAUNCHER_PATH, rootless_daemon, facts.python)
    pull_script = render_template("docker", "pull.sh", images=images if docker.rootless.pull else ())
    yield FileSpec(_PULL_SCRIPT_PATH, pull_script, mode=0o755)
    template_values = {"grants": ROOTLESS_GRANTS_DIRECTORY, "daemon": _DAEMON_LAUNCHER_PATH, "pull": _PULL_SCRIPT_PATH}
    for unit in ("docker-pull.service", "docker.service", "docker.socket"):
        yield FileSpec(f"{_USER_UNIT_DIRECTORY}/{unit}", render_template("docker", unit, **template_values))
    yield FileSpec(
        f"{_USER_UNIT_DIRECTORY}/sockets.target.wants/docker.socket",
        link_target=f"{_USER_UNIT_DIRECTORY}/docker.socket",
    )
