"""The registry of features, and the declaration that is built from it. Run `make reference` after adding one."""

import pkgutil
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from pydantic import ConfigDict, create_model

from . import _features
from ._config.base import BaseConfig
from ._feature_api.feature import Feature
from ._features import (
    builds,
    cuda,
    docker,
    docker_users,
    driver,
    ec2,
    envs,
    gpu,
    grants,
    guide,
    images,
    jobs,
    macos,
    modules,
    ngc,
    shared,
    slurm,
    users,
    workspaces,
)
from ._features.driver.config import DriverConfig
from ._features.ec2.config import Ec2Config
from ._features.grants.config import GrantsConfig
from ._features.jobs.config import JobsConfig
from ._features.workspaces.config import WorkspacesConfig

# In the order in which site.yml runs their roles.
FEATURES: tuple[Feature[Any], ...] = (
    grants.FEATURE,  # in the play Preflight, so that no failure prevents a revocation
    driver.FEATURE,
    docker.FEATURE,
    gpu.FEATURE,
    users.FEATURE,  # before the prefix is filled, since its owner may be one of them
    docker_users.FEATURE,
    modules.FEATURE,
    cuda.FEATURE,
    builds.FEATURE,
    envs.FEATURE,
    images.FEATURE,
    jobs.FEATURE,
    shared.FEATURE,
    macos.FEATURE,
    workspaces.FEATURE,
    slurm.FEATURE,  # after all that jobs need, since a node takes them as soon as it is up
    ngc.FEATURE,  # last, so that one user's expired key delays nothing else
    ec2.FEATURE,
    guide.FEATURE,
)
FEATURES_BY_ROLE = {feature.role_name: feature for feature in FEATURES}
WARNING_CODES = frozenset(code for feature in FEATURES for code in feature.warning_codes)


def require_registered_packages(features: Sequence[Feature[Any]]) -> None:
    """Raise ImportError if a package in `_features` is not among `features`, since its role would never run."""
    package_names = {module.name for module in pkgutil.iter_modules([str(Path(_features.__file__).parent)])}
    if missing_names := package_names.difference(feature.role_name for feature in features):
        raise ImportError(f"Unregistered features: add {', '.join(sorted(missing_names))} to FEATURES in {__file__}.")


def build_declaration_type(features: Sequence[Feature[Any]]) -> type[BaseConfig]:
    """Return the model that has the variables of all `features`, and is a subclass of each one's `config_type`."""
    config_types = [feature.config_type for feature in features]
    inherited_types = {base for config_type in config_types for base in config_type.__mro__[1:]}
    declaration_type = cast(
        type[BaseConfig],
        create_model(
            "Declaration",
            __base__=tuple(config_type for config_type in config_types if config_type not in inherited_types),
            __config__=ConfigDict(defer_build=False),
            __module__=__name__,
        ),
    )
    declaration_type.PREFIX_VARIABLES = tuple(name for feature in features for name in feature.prefix_variables)
    declaration_type.ROOT_VARIABLES = tuple(
        name for feature in features if feature.requires_root for name in feature.variables
    )
    return declaration_type


require_registered_packages(FEATURES)

if TYPE_CHECKING:

    class Declaration(JobsConfig, WorkspacesConfig, GrantsConfig, DriverConfig, Ec2Config):
        """All variables of one host. mypy needs only those that the planner, the guide and the doctor read."""

else:
    Declaration = build_declaration_type(FEATURES)


def get_secrets(declaration: Declaration) -> dict[str, str]:
    """Return each secret in `declaration`, by the id that plans use in its place."""
    secrets = (entry for feature in FEATURES for entry in feature.list_secrets(declaration))
    return {secret_id: secret.get_secret_value() for secret_id, secret in secrets if secret}
