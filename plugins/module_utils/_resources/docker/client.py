"""Configures a user's Docker client: its context, and the proxy that it passes to builds and containers."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from ..._core.change import Change
from ..._core.host_context import HostContext
from ..._facts import host_facts
from ..._utils import filesystem
from ..._utils.errors import HostError
from ..._utils.json_settings import merge_settings, read_json_settings
from ..._utils.network import NetworkSettings
from ..users import homes
from ..users.homes import UserHome

_CONTEXT_NAME = "rootless"  # the same name that dockerd-rootless-setuptool.sh uses
_CONFIG_PATH = ".docker/config.json"
_CONTEXT_PATH = f".docker/contexts/meta/{hashlib.sha256(_CONTEXT_NAME.encode()).hexdigest()}/meta.json"
_RECORD_PATH = ".local/state/gpufleet/docker.json"  # the digests of the proxy sections that gpufleet wrote


def build_client_proxies(network: NetworkSettings) -> dict[str, str]:
    """Return the `proxies.default` section for `network`, or {} if users must not get its proxy."""
    variables = {} if network.has_private_proxy else network.get_persistent_proxy_variables()
    return {f"{kind}Proxy": variables[f"{kind}_proxy"] for kind in ("http", "https", "no")} if variables else {}


def plan_client_changes(summary: str, proxies: dict[str, str], is_rootless: bool, home: UserHome) -> Iterator[Change]:
    """Yield a change named `summary` that sets `proxies` and, if `is_rootless`, the rootless context in `home`.

    A context or proxy that the user configured is preserved.
    """
    config = read_json_settings(home.path / _CONFIG_PATH)
    settings: dict[str, Any] = {}
    if not isinstance(sections := config.get("proxies", {}), dict):
        raise HostError(f"{home.path / _CONFIG_PATH} is invalid: `proxies` must be an object. Its owner must fix it.")
    current_proxies = sections.get("default")
    if (
        proxies
        and current_proxies != proxies
        and (not current_proxies or _hash_proxies(current_proxies) in _read_managed_proxy_digests(home))
    ):
        settings["proxies"] = {"default": proxies}
    if is_rootless and config.get("currentContext") in (None, "", "default"):
        settings["currentContext"] = _CONTEXT_NAME
    is_context_missing = is_rootless and not (home.path / _CONTEXT_PATH).exists()
    if settings or is_context_missing:
        yield Change(summary, partial(_configure_client, home, settings, is_context_missing))


def plan_proxy_removals(host: HostContext, users: Iterable[str]) -> Iterator[Change]:
    """Remove gpufleet's proxy from the clients of `users`, if the declared network has none for them.

    A proxy that must stay private is also removed for local accounts that are no longer declared.
    """
    network = host.settings.network
    if not network.is_declared or build_client_proxies(network):
        return
    for user in dict.fromkeys([*users, *(host_facts.read_local_uids() if network.has_private_proxy else ())]):
        if _has_proxy_record(user):
            summary = f"remove the site's proxy from the Docker client of {user}"
            planner = partial(_plan_proxy_removal, summary, network.proxy)
            yield from homes.plan_home_changes(host, user, planner, summary)


def _has_proxy_record(user: str) -> bool:
    if home := homes.find_home(user):
        with home.switch_to_user():
            return os.path.exists(home.path / _RECORD_PATH)
    return False


def _plan_proxy_removal(summary: str, site_proxy: str, home: UserHome) -> Iterator[Change]:
    yield Change(summary, partial(remove_proxy, home, site_proxy))


def remove_proxy(home: UserHome, site_proxy: str) -> None:
    """Remove the managed proxy section in `home`. If the user edited it, remove only values equal to `site_proxy`."""
    config = read_json_settings(home.path / _CONFIG_PATH)
    if section := config.get("proxies", {}).pop("default", None):
        is_edited = _hash_proxies(section) not in _read_managed_proxy_digests(home)
        if is_edited and (remaining := {key: value for key, value in section.items() if value != site_proxy}):
            config["proxies"]["default"] = remaining
        if not config["proxies"]:
            del config["proxies"]
        _write_client_config(home, config)
    (home.path / _RECORD_PATH).unlink()


def reset_rootless_context(home: UserHome) -> None:
    """Unset `currentContext` in `home` if it selects the rootless daemon."""
    config = read_json_settings(home.path / _CONFIG_PATH)
    if config.pop("currentContext", None) == _CONTEXT_NAME:
        _write_client_config(home, config)


def _hash_proxies(proxies: object) -> str:
    return hashlib.sha256(json.dumps(proxies, sort_keys=True).encode()).hexdigest()


def _read_managed_proxy_digests(home: UserHome) -> list[str]:
    return list(filesystem.read_record(home.path / _RECORD_PATH).get("proxies", ()))


def _configure_client(home: UserHome, settings: dict[str, Any], is_context_missing: bool) -> None:
    (home.path / ".docker").mkdir(0o700, exist_ok=True)
    if is_context_missing:
        endpoint = {"Host": f"unix:///run/user/{home.uid}/docker.sock", "SkipTLSVerify": False}
        context = {
            "Name": _CONTEXT_NAME,
            "Metadata": {"Description": "Your own daemon"},
            "Endpoints": {"docker": endpoint},
        }
        filesystem.write_file(home.path / _CONTEXT_PATH, json.dumps(context))
    if proxies := settings.get("proxies"):
        digests = [*_read_managed_proxy_digests(home), _hash_proxies(proxies["default"])]
        filesystem.write_record(home.path / _RECORD_PATH, 0o600, proxies=digests)
    _write_client_config(home, merge_settings(read_json_settings(home.path / _CONFIG_PATH), settings))


def _write_client_config(home: UserHome, config: dict[str, Any]) -> None:
    filesystem.write_file((home.path / _CONFIG_PATH).resolve(), json.dumps(config, indent="\t") + "\n", 0o600)
