"""Plans the command with which users enter their own NGC API keys, and the prompt at their first login."""

import json
from collections.abc import Iterator, Sequence

from ....module_utils._commands import ngc_login
from ....module_utils._facts.host_facts import HostFacts
from ....module_utils._resources.files.resource import FileSpec
from ....module_utils._utils.filesystem import RECORD_FORMAT_VERSION
from ....module_utils._utils.network import NetworkSettings
from ....module_utils._utils.serialization import Secret
from ..._feature_api.host_programs import get_sibling_path, plan_program_files
from ..._feature_api.resolved_prefix import ResolvedArchPrefix
from ..._feature_api.templates import render_template
from .config import NgcConfig

LOGIN_COMMAND_NAME = "ngc-login"
_LOGIN_COMMAND_PATH = f"/usr/local/bin/{LOGIN_COMMAND_NAME}"
_PROMPT_SCRIPT_PATH = "/etc/profile.d/zz-gpufleet-ngc.sh"


def is_ngc_declared(config: NgcConfig) -> bool:
    """Return whether `config` sets `gpufleet_ngc`, even to an empty map."""
    return "ngc" in config.model_fields_set


def plan_system_login_files(config: NgcConfig, facts: HostFacts) -> Iterator[FileSpec]:
    """Yield the command and the login prompt for the host with `facts`, if `config` declares NGC in system scope."""
    if config.scope == "system" and is_ngc_declared(config):
        yield from _add_settings_file(config, plan_program_files(_LOGIN_COMMAND_PATH, ngc_login, facts.python))
        script = render_template("ngc", "profile.sh", command=_LOGIN_COMMAND_PATH, asked=ngc_login.PROMPT_MARKER_PATH)
        yield FileSpec(_PROMPT_SCRIPT_PATH, script, absent=not config.ngc.ask_at_login)


def plan_prefix_login_files(resolved_prefix: ResolvedArchPrefix[NgcConfig]) -> Iterator[FileSpec]:
    """Yield the command for user scope. It is installed in `resolved_prefix` beside Apptainer, which needs the key."""
    config, root = resolved_prefix.declaration, resolved_prefix.root
    if config.scope == "user" and is_ngc_declared(config):
        command_path = str(root / "bin" / LOGIN_COMMAND_NAME)
        files = plan_program_files(command_path, ngc_login, resolved_prefix.facts.python, root / "tools/python")
        yield from _add_settings_file(config, files)


def _add_settings_file(config: NgcConfig, program_files: Sequence[FileSpec]) -> tuple[FileSpec, ...]:
    """Return `program_files`, preceded by the file with the command's settings from `config`."""
    network = config.network
    public_network = NetworkSettings(Secret(network.public_proxy_url), network.no_proxy)
    settings = {
        "format": RECORD_FORMAT_VERSION,
        "registry": config.ngc.registry,
        "org": config.ngc.org or "",
        "certificates": network.ca_bundle or "",
        "proxies": public_network.get_proxy_variables(),
    }
    path = get_sibling_path(ngc_login, program_files, ngc_login.SETTINGS_FILE_NAME)
    return FileSpec(path, json.dumps(settings, indent=2)), *program_files
