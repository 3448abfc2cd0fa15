"""The registry of resource types. Run `make reference` after adding one."""

from __future__ import annotations

from typing import Any

from ._core.resource_type import ResourceType
from ._resources.accounts.resource import ACCOUNTS
from ._resources.builds.resource import BUILDS
from ._resources.cleanup.prune import PRUNE
from ._resources.cleanup.removals import REMOVALS
from ._resources.credentials.resource import LOGINS
from ._resources.docker.daemon import DOCKER_DAEMON
from ._resources.docker.images import DOCKER_IMAGES
from ._resources.docker.users import DOCKER_USERS
from ._resources.driver.resource import DRIVER
from ._resources.files.resource import FILES
from ._resources.gpu.resource import GPU
from ._resources.grants.resource import GRANTS
from ._resources.images.resource import IMAGES
from ._resources.macos.resource import MAC
from ._resources.maintenance.resource import MAINTENANCE
from ._resources.packages.resource import PACKAGES
from ._resources.prefixes.permissions import PERMISSIONS
from ._resources.prefixes.resource import PREFIXES
from ._resources.prefixes.shared_prefix import SHARED
from ._resources.slurm.munge import MUNGE
from ._resources.slurm.resource import SLURM
from ._resources.toolkits.resource import TOOLKITS
from ._resources.workspaces.displays import DISPLAYS
from ._resources.workspaces.resource import WORKSPACES

_REGISTERED: tuple[ResourceType[Any], ...] = (
    ACCOUNTS,
    BUILDS,
    DISPLAYS,
    DOCKER_DAEMON,
    DOCKER_IMAGES,
    DOCKER_USERS,
    DRIVER,
    FILES,
    GPU,
    GRANTS,
    IMAGES,
    LOGINS,
    MAC,
    MAINTENANCE,
    MUNGE,
    PACKAGES,
    PERMISSIONS,
    PREFIXES,
    PRUNE,
    REMOVALS,
    SHARED,
    SLURM,
    TOOLKITS,
    WORKSPACES,
)
RESOURCE_TYPES = {resource_type.name: resource_type for resource_type in _REGISTERED}
