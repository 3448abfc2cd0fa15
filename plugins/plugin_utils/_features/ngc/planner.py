"""Plans the resources of the role ngc."""

from collections.abc import Iterator
from typing import Any

from ....module_utils._resources.credentials.resource import LOGINS, RegistryCredentialSpec
from ....module_utils._resources.files.resource import FILES
from ..._feature_api.contexts import PlanContext
from ..._feature_api.resource import Resource
from ..users.config import get_ngc_secret_id
from . import login_command
from .config import NgcConfig


def plan_resources(context: PlanContext[NgcConfig]) -> Iterator[Resource[Any]]:
    """Yield the login command and the users' registry credentials for the host in `context`."""
    yield Resource(FILES, tuple(login_command.plan_system_login_files(context.config, context.facts)))
    yield Resource(LOGINS, tuple(build_registry_credentials(context.config)))


def build_registry_credentials(config: NgcConfig) -> Iterator[RegistryCredentialSpec]:
    """Yield each credential that a user of `config` receives or, with an empty secret id, loses.

    A locked user keeps their own NGC key, and loses the shared credentials.
    """
    for user in config.users:
        if not user.name:
            continue
        is_present = user.state == "present"
        if user.ngc_logout or (user.ngc_api_key and is_present):
            secret_id = get_ngc_secret_id(user) if user.ngc_api_key else ""
            yield RegistryCredentialSpec(
                user.name, config.ngc.registry, secret_id, org=config.ngc.org or "", is_directory_user=user.directory
            )
        for entry in config.registries:
            if user.name in entry.users and user.state != "absent":
                secret_id = entry.credential.secret_id if is_present and entry.state == "present" else ""
                yield RegistryCredentialSpec(
                    user.name, entry.registry, secret_id, entry.username, is_ngc=False, is_directory_user=user.directory
                )
