"""The `docker_daemon` resource type: installs and configures the shared Docker daemon.

New settings are rolled back if the daemon does not start with them. It is never restarted while a container runs.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Optional

from ..._core import host_records
from ..._core.change import Change
from ..._core.host_context import HostContext
from ..._core.original_values import SettingPlan, SettingStore, get_record_path, has_unrecorded_changes
from ..._core.resource_type import ResourceType
from ..._utils import docker_api, filesystem
from ..._utils.errors import HostError
from ..._utils.json_settings import merge_settings, read_json_settings
from ..packages.resource import PackagesSpec, plan_package_changes
from . import daemon_files, daemon_json
from .daemon_files import DAEMON_JSON_PATH, DEFAULT_DATA_ROOT, TextsByPath

_SETTING_SCOPE = "Docker"
_PENDING_RESTART_RECORD_NAME = "docker-restart.json"
_PENDING_RESTART_NOTICE = "Docker's new settings wait for a restart, since containers run. Run again when none does."


@dataclass(frozen=True)
class DockerDaemonSpec:
    """The desired configuration and packages of the shared Docker daemon."""

    settings: dict[str, Any] = field(default_factory=dict)
    """The settings to merge into C(daemon.json). Other keys are preserved."""
    defaults: dict[str, Any] = field(default_factory=dict)
    """The settings to use for keys that have no value in C(daemon.json)."""
    packages: Optional[PackagesSpec] = None
    """The packages to install after the settings are written."""
    restore: bool = False
    """Whether to restore the original values of keys that an earlier run set and that are no longer declared."""


@dataclass(frozen=True)
class _DockerUnitStatus:
    exists: bool
    is_active: bool
    needs_daemon_reload: bool  # systemd has not read its files since they changed
    main_pid: str
    invocation_id: str  # changes at each start of the unit


def plan_daemon_changes(host: HostContext, spec: DockerDaemonSpec) -> Iterator[Change]:
    """Yield the changes that bring the daemon to `spec`.

    Settings are written before the installation, since the first start creates the data root and allocates a subnet.
    """
    store = SettingStore(_SETTING_SCOPE)
    texts = dict(daemon_files.list_outdated_network_files(host.settings.network))
    plans = _plan_daemon_json(host, spec, store)
    if any(plan.needs_update for plan in plans):
        settings = daemon_json.apply_targets(read_json_settings(DAEMON_JSON_PATH), plans)
        texts[DAEMON_JSON_PATH] = daemon_json.format_settings(settings)
    elif daemon_files.has_secret(json.dumps(spec.settings)) and daemon_files.is_readable_by_users(DAEMON_JSON_PATH):
        yield Change(f"hide the credentials in {DAEMON_JSON_PATH} from users", partial(DAEMON_JSON_PATH.chmod, 0o600))
    if not texts:
        yield from store.plan_record_update(plans)
    if texts or _read_pending_restart(host):
        yield from _plan_daemon_settings(host, texts, store, plans)
    install_changes = list(plan_package_changes(host, spec.packages)) if spec.packages else []
    yield from (replace(change, apply=partial(_install_daemon, host, change.apply)) for change in install_changes)


def _plan_daemon_json(host: HostContext, spec: DockerDaemonSpec, store: SettingStore) -> list[SettingPlan]:
    if not (spec.settings or spec.defaults or store.entries):
        return []
    if has_unrecorded_changes(host, store):
        desired = merge_settings(spec.defaults, spec.settings)
        daemon_json.import_legacy_changes(store, DAEMON_JSON_PATH, daemon_files.DAEMON_JSON_BACKUP_PATH, desired)
    current = read_json_settings(DAEMON_JSON_PATH)
    plans = daemon_json.plan_daemon_json_keys(store, current, spec.settings, spec.defaults, spec.restore)
    # A reload applies the removal at once, and Docker then cannot exec in or restart a container of that runtime.
    if any(map(daemon_json.is_runtime_removal, plans)) and _has_containers(_get_unit_status(host)):
        host.notices.append(_PENDING_RESTART_NOTICE)
        return [plan for plan in plans if not daemon_json.is_runtime_removal(plan)]
    return plans


def _has_containers(unit: _DockerUnitStatus) -> bool:
    """Return whether containers run. A daemon that does not respond is assumed to have some."""
    return unit.is_active and docker_api.query_daemon("/containers/json") != []


def _plan_daemon_settings(
    host: HostContext, texts: TextsByPath, store: SettingStore, plans: list[SettingPlan]
) -> Iterator[Change]:
    unit = _get_unit_status(host)
    has_containers = _has_containers(unit)
    if texts:
        host.notices += _describe_data_root_change(texts) if unit.is_active else []
        if not has_containers or DAEMON_JSON_PATH not in texts or daemon_files.can_validate_config(host):
            write_files = partial(store.apply_plans, plans, partial(daemon_files.write_daemon_files, host, texts))
            yield Change(
                "configure the Docker daemon",
                partial(_configure_daemon, host, texts, unit, has_containers, write_files),
            )
    elif _has_started_with_new_settings(host, unit):
        yield Change("note that the Docker daemon has its new settings", partial(_clear_pending_restart, host))
        return
    elif unit.exists and not has_containers:
        yield Change("restart the Docker daemon", partial(_restart_with_rollback, host))
    if has_containers:
        host.notices.append(_PENDING_RESTART_NOTICE)


def _get_unit_status(host: HostContext) -> _DockerUnitStatus:
    property_names = "LoadState,ActiveState,NeedDaemonReload,MainPID,InvocationID"
    lines = (host.get_command_output("systemctl", "show", f"--property={property_names}", "docker") or "").splitlines()
    properties = dict(line.split("=", 1) for line in lines)
    return _DockerUnitStatus(
        exists=properties.get("LoadState") == "loaded",
        is_active=properties.get("ActiveState") in ("active", "reloading"),
        needs_daemon_reload=properties.get("NeedDaemonReload") != "no",
        main_pid=properties.get("MainPID", "0"),
        invocation_id=properties.get("InvocationID", ""),
    )


def _read_pending_restart(host: HostContext) -> dict[str, Any]:
    return host_records.read_host_record(host.settings.prefix, _PENDING_RESTART_RECORD_NAME)


def _clear_pending_restart(host: HostContext) -> None:
    host_records.remove_host_record(host.settings.prefix, _PENDING_RESTART_RECORD_NAME)


def _has_started_with_new_settings(host: HostContext, unit: _DockerUnitStatus) -> bool:
    """Return whether `unit` has been restarted since the settings were written, for example by a reboot."""
    invocation_id = _read_pending_restart(host).get("start", unit.invocation_id)
    return unit.is_active and not unit.needs_daemon_reload and invocation_id != unit.invocation_id


def _describe_data_root_change(texts: TextsByPath) -> list[str]:
    info = docker_api.query_daemon("/info") or {}
    new_data_root = json.loads(texts.get(DAEMON_JSON_PATH, "{}")).get("data-root")
    if DAEMON_JSON_PATH in texts and not new_data_root and "data-root" in read_json_settings(DAEMON_JSON_PATH):
        new_data_root = DEFAULT_DATA_ROOT
    if info.get("Images") and new_data_root and Path(new_data_root).resolve() != Path(info["DockerRootDir"]):
        return [
            f"Docker's images, containers and volumes stay in {info['DockerRootDir']}, "
            f"and do not move to {new_data_root}."
        ]
    return []


def _configure_daemon(
    host: HostContext,
    texts: TextsByPath,
    unit: _DockerUnitStatus,
    has_containers: bool,
    write_files: Callable[[], object],
) -> None:
    if DAEMON_JSON_PATH in texts:
        if daemon_files.can_validate_config(host):
            daemon_files.validate_daemon_json(host, texts[DAEMON_JSON_PATH], unit.main_pid)
        daemon_files.backup_daemon_json()
    pending_texts = (
        {} if _has_started_with_new_settings(host, unit) else _read_pending_restart(host).get("previous", {})
    )
    paths = (*texts, get_record_path(_SETTING_SCOPE))
    previous_texts = {str(path): filesystem.read_regular_file(path) for path in paths} | pending_texts
    host_records.write_host_record(
        host.settings.prefix, _PENDING_RESTART_RECORD_NAME, previous=previous_texts, start=unit.invocation_id
    )
    write_files()
    if has_containers:
        # A reload applies runtimes, registry mirrors and a few other settings without affecting containers.
        host.get_command_output("systemctl", "reload", "docker")
    elif unit.exists:
        _restart_with_rollback(host)


def _install_daemon(host: HostContext, install: Callable[[], object]) -> None:
    """Call `install`, with a rollback of settings that were written before a daemon existed to validate them."""
    if _read_pending_restart(host) and not _get_unit_status(host).exists:
        _start_with_rollback(host, install)
    else:
        install()


def _restart_with_rollback(host: HostContext) -> None:
    _start_with_rollback(host, partial(_restart_service, host))


def _start_with_rollback(host: HostContext, start: Callable[[], object]) -> None:
    """Call `start`. If it fails, restore the settings that the daemon last ran with, and raise `HostError`."""
    try:
        start()
    except HostError as error:
        log = host.get_command_output(
            "journalctl", "--unit=docker", "--identifier=dockerd", "--lines=2", "--output=cat"
        )
        unit, previous_texts = _get_unit_status(host), _read_pending_restart(host)["previous"]
        daemon_files.write_daemon_files(host, {Path(name): text for name, text in previous_texts.items()})
        _clear_pending_restart(host)
        if not unit.exists:  # the installation failed for a reason unrelated to the settings
            raise
        _restart_service(host)
        cause = log or error
        raise HostError(f"Docker does not start with the new settings, so the old ones are back:\n{cause}") from error
    _clear_pending_restart(host)


def _restart_service(host: HostContext) -> None:
    # Reload systemd only if necessary, since that can revoke containers' access to their GPUs.
    if _get_unit_status(host).needs_daemon_reload:
        host.run_command(["systemctl", "daemon-reload"])
    host.get_command_output("systemctl", "reset-failed", "docker.service", "docker.socket")
    host.run_command(["systemctl", "restart", "docker"])


DOCKER_DAEMON = ResourceType("docker_daemon", DockerDaemonSpec, plan_daemon_changes)
"""Configure and install the Docker daemon.

Merges settings into C(daemon.json), configures the site's proxy, and installs the site's CA certificates.

Validates the settings with C(dockerd), restarts the daemon only while no container runs, and restores the previous
settings if it does not start.

Examples:
    - name: Choose a log driver
      gpufleet.stack.docker_daemon:
        site: {prefix: /opt/gpufleet}
        docker_daemon:
          settings: {log-driver: local}
"""
