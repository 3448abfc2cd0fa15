"""Plans the resources of the role workspaces."""

import shlex
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from ....module_utils._commands import workspace as workspace_command
from ....module_utils._commands import x11_relay
from ....module_utils._resources.files.resource import FILES, FileSpec
from ....module_utils._resources.packages.resource import PACKAGES, PackagesSpec
from ....module_utils._resources.workspaces.displays import DISPLAYS, DisplaySpec
from ....module_utils._resources.workspaces.projects import WorkspaceTemplate
from ....module_utils._resources.workspaces.resource import WORKSPACES, WorkspacesSpec
from ....module_utils._resources.workspaces.x11_socket import X11_SOCKET_PATH
from ..._compatibility import pin_wheels
from ..._feature_api.contexts import HostClassContext, PlanContext
from ..._feature_api.host_class import HostClass
from ..._feature_api.host_programs import plan_program_files
from ..._feature_api.resource import Resource
from ..._feature_api.templates import render_template
from ..._findings import Finding
from ..._platforms.systems import PackageSetRow
from ..users.selectors import select_docker_users
from . import template_files
from .config import WorkspaceConfig, WorkspacesConfig

WORKSPACE_COMMAND = "gpufleet-workspace"

_X11_RELAY_PATH = "/usr/local/libexec/gpufleet-x11"
_SYSTEM_UNIT_DIRECTORY = "/etc/systemd/system"
_X11_SOCKET_UNIT = "gpufleet-x11.socket"
_SAMPLE_PROJECT_PACKAGES = ("debugpy", "matplotlib")


def list_active_workspaces(config: WorkspacesConfig) -> list[WorkspaceConfig]:
    """Return the present workspaces of `config`, or none if no user has Docker."""
    if not select_docker_users(config, "rootless", "group"):
        return []
    return [workspace for workspace in config.workspaces if workspace.state == "present"]


def plan_resources(context: PlanContext[WorkspacesConfig]) -> Iterator[Resource[Any]]:
    """Yield the workspaces of the host in `context`, with their command and the X11 relay."""
    config, system, python = context.config, context.host_class.system, context.facts.python
    workspaces = list_active_workspaces(config)
    device_request = _get_gpu_device_request(context.host_class) if context.container_toolkit.is_available else ""
    spec = WorkspacesSpec(
        select_docker_users(config, "rootless", "group"),
        tuple(_build_template_spec(context.host_class, workspace, device_request) for workspace in workspaces),
        absent_templates=tuple(workspace.name for workspace in config.workspaces if workspace.state == "absent"),
    )
    command_path = f"/usr/local/bin/{WORKSPACE_COMMAND}"
    command_files = plan_program_files(command_path, workspace_command, python) if workspaces else ()
    if any(workspace.uses_x11 for workspace in workspaces):
        repository_config = system.build_repository_config(PackageSetRow(), config.network)
        override_sshd = any(workspace.x11 for workspace in workspaces)
        yield Resource(PACKAGES, PackagesSpec(system.xauth, repository_config))
        yield Resource(FILES, (*command_files, *_plan_x11_relay_files(python)))
        yield Resource(DISPLAYS, DisplaySpec(_X11_SOCKET_UNIT, override_sshd=override_sshd))
    elif _is_x11_explicitly_disabled(config):
        removed_files = (replace(file, content="", absent=True) for file in _plan_x11_relay_files(python))
        yield Resource(FILES, (*command_files, *removed_files))
        yield Resource(DISPLAYS, DisplaySpec(_X11_SOCKET_UNIT, "absent"))
    elif not spec.absent_templates:
        return
    yield Resource(WORKSPACES, spec)


def list_usage_hints(config: WorkspacesConfig) -> Iterator[tuple[str, str]]:
    """Yield the command that enters each active workspace of `config`, with a comment."""
    for workspace in list_active_workspaces(config):
        yield f"cd ~/Projects/{shlex.quote(workspace.name)}/repo", "then: docker compose up -d"


def list_findings(context: HostClassContext[WorkspacesConfig]) -> Iterator[Finding]:
    """Yield the findings about workspaces in `context` that have no user or a faulty template."""
    workspaces = list_active_workspaces(context.config)
    if not workspaces and any(workspace.state == "present" for workspace in context.config.workspaces):
        message = "Workspaces are installed for users who have Docker, and no user of this host has it."
        yield Finding("warning", "workspace-unused", message, "Give a user `docker: rootless`.")
    for workspace in workspaces:
        if workspace.template:
            yield from _check_template(context.host_class, workspace)


def _check_template(host_class: HostClass[WorkspacesConfig], workspace: WorkspaceConfig) -> Iterator[Finding]:
    try:
        template = _build_template_spec(host_class, workspace, _get_gpu_device_request(host_class))
        collisions = list(template_files.find_compose_collisions(template))
    except template_files.InvalidTemplateError as error:
        message = f"The template of workspace {workspace.name} cannot be used."
        yield Finding("error", "workspace-template", message, str(error))
        return
    if collisions:
        message = f"In workspace {workspace.name}, all users have the same {', '.join(collisions)}."
        fix = "Put ${USER_ID} into each name, and publish ports like 127.0.0.1:${JUPYTER_PORT}:8888."
        yield Finding("warning", "workspace-collides", message, fix)


def _is_x11_explicitly_disabled(config: WorkspacesConfig) -> bool:
    """Given that no active workspace uses X11, return whether `config` says so and does not just omit a variable."""
    if config.scope != "system" or "workspaces" not in config.model_fields_set:
        return False
    uses_x11 = any(workspace.uses_x11 and workspace.state == "present" for workspace in config.workspaces)
    return not uses_x11 or "users" in config.model_fields_set


def _get_gpu_device_request(host_class: HostClass[WorkspacesConfig]) -> str:
    """Return the devices to request from NVIDIA's runtime: by CDI name if the role gpu maintains the CDI spec."""
    if not host_class.current_hardware.gpus:
        return ""
    return "nvidia.com/gpu=all" if host_class.declaration.gpu or host_class.driver.choice else "all"


@cache
def _build_template_spec(
    host_class: HostClass[WorkspacesConfig], workspace: WorkspaceConfig, device_request: str
) -> WorkspaceTemplate:
    network = host_class.declaration.network
    stack = host_class.build_stack(python=workspace.python, pip=workspace.pip)
    wheels = pin_wheels(stack, host_class.tables, host_class.today)
    declared_names = {canonicalize_name(Requirement(line).name) for line in workspace.pip}
    sample_packages = [name for name in _SAMPLE_PROJECT_PACKAGES if name not in declared_names]
    template_values = {
        "name": workspace.name,
        "python": workspace.python,
        "base_image": workspace.base_image or f"python:{workspace.python}-slim",
        "requirements": [*sample_packages, *(wheel.requirement for wheel in wheels)],
        "index": network.mirrors.pypi,
        "extra_indexes": sorted({f"{network.mirrors.pytorch}/{wheel.index}" for wheel in wheels if wheel.index}),
        "gpus": device_request,
        "shm_size": workspace.shm_size,
        "x11": str(X11_SOCKET_PATH.parent) if workspace.uses_x11 else "",
        "authorities": network.ca_bundle or "",
    }
    return template_files.build_workspace_template(workspace, template_values)


def _plan_x11_relay_files(python: str) -> Iterator[FileSpec]:
    socket_unit_path = f"{_SYSTEM_UNIT_DIRECTORY}/{_X11_SOCKET_UNIT}"
    service_unit = render_template("workspaces", "relay.service", relay=_X11_RELAY_PATH)
    yield from plan_program_files(_X11_RELAY_PATH, x11_relay, python)
    yield FileSpec(f"{_SYSTEM_UNIT_DIRECTORY}/gpufleet-x11@.service", service_unit)
    yield FileSpec(socket_unit_path, render_template("workspaces", "relay.socket", path=X11_SOCKET_PATH))
    yield FileSpec(f"{_SYSTEM_UNIT_DIRECTORY}/sockets.target.wants/{_X11_SOCKET_UNIT}", link_target=socket_unit_path)
