"""Builds a host's expected state from its declaration, so that the doctor also runs when the plan is refused."""

from collections.abc import Collection, Iterator
from contextlib import suppress

from ...module_utils._diagnostics.context import DiagnosticConfig, DiagnosticCredential, DiagnosticImage
from ...module_utils._facts.host_facts import HostFacts
from .._compatibility import UnknownGpuError, load_tables
from .._config.targets import TargetConfig, TargetedItemConfig
from .._feature_api.host_settings import expand_host_path, get_declared_prefix
from .._feature_registry import Declaration
from .._features.ngc.config import find_site_credential
from .._features.users.config import get_ngc_secret_id
from .._lock import HardwareRecord
from .._planner.missing_gpus import get_locked_gpus


def build_diagnostic_config(
    declaration: Declaration, facts: HostFacts, locked_hardware: HardwareRecord | None, groups: Collection[str]
) -> DiagnosticConfig:
    """Return the expected state of the host with `declaration` and `facts`.

    `locked_hardware` is the host's record in the lock file, and `groups` are the inventory groups that it is in.
    """
    matching_targets = {
        target.name for target in declaration.targets if _matches_target(target, declaration, facts, groups)
    }

    def is_for_host(item: TargetedItemConfig) -> bool:
        return getattr(item, "state", "") != "absent" and (
            not item.targets or not matching_targets.isdisjoint(item.targets)
        )

    fabric_manager = declaration.driver.fabric_manager if declaration.driver else None
    gpus = declaration.hardware.gpus
    is_root_user_scope = declaration.scope == "user" and facts.is_root
    return DiagnosticConfig(
        expected_gpu_count=len(get_locked_gpus(declaration, locked_hardware) if gpus is None else gpus),
        fabric_manager=facts.has_nvswitch if fabric_manager is None else fabric_manager,
        prefix=expand_host_path(get_declared_prefix(declaration), facts),
        owner=(declaration.shared and declaration.shared.owner) or ("root" if is_root_user_scope else ""),
        envs=tuple(env.name for env in declaration.envs if is_for_host(env)),
        images=tuple(
            DiagnosticImage(image.name, f"{image.name.partition('/')[0]}-exec", image.gpu)
            for image in declaration.images
            if is_for_host(image)
        ),
        docker=declaration.has_docker,
        docker_images=declaration.docker.pull if declaration.docker else (),
        slurm=bool(declaration.slurm and declaration.slurm.managed),
        registry_credentials=tuple(_list_registry_credentials(declaration)),
    )


def _matches_target(target: TargetConfig, declaration: Declaration, facts: HostFacts, groups: Collection[str]) -> bool:
    """Return whether the host is in the group of `target`, or has its architecture and compute capabilities."""
    if target.group:
        return target.group in groups
    if target.arch not in (None, facts.arch):
        return False
    tables = load_tables(declaration.tables)
    with suppress(UnknownGpuError):
        capabilities = [{tables.get_gpu(name).capability for name in gpus} for gpus in (target.gpus or (), facts.gpus)]
        return capabilities[0] == capabilities[1]
    return False


def _list_registry_credentials(declaration: Declaration) -> Iterator[DiagnosticCredential]:
    for registry in (declaration.ngc.registry, *(config.registry for config in declaration.registries)):
        if credential := find_site_credential(declaration, registry):
            yield DiagnosticCredential("the site", registry, credential.secret_id, credential.username)
    for user in declaration.users:
        if user.name and user.ngc_api_key and user.state == "present":
            yield DiagnosticCredential(user.name, declaration.ngc.registry, get_ngc_secret_id(user))
