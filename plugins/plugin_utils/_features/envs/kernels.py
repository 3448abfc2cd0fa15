"""Registers environments as Jupyter kernels. A kernel loads the module, so it has the same variables as a shell."""

import json
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

from ....module_utils._resources.files.resource import FILES, FileSpec
from ..._feature_api.contexts import PlanContext
from ..._feature_api.resource import Resource
from ..._feature_api.templates import render_template
from .config import EnvironmentConfig, EnvsConfig, get_kernel_name

# Every Jupyter searches this directory, including one that JupyterHub starts.
_SYSTEM_JUPYTER_DIRECTORY = PurePosixPath("/usr/local/share/jupyter")
_KERNEL_LAUNCH_COMMAND = 'exec python -m ipykernel_launcher -f "$0"'


def plan_kernel_spec_file(jupyter_directory: PurePosixPath, prefix: PurePosixPath, env: EnvironmentConfig) -> FileSpec:
    """Return the `kernel.json` in `jupyter_directory` that loads `env` from `prefix`. It is absent without a kernel."""
    path = str(jupyter_directory / "kernels" / get_kernel_name(env) / "kernel.json")
    if env.state == "absent" or not env.kernel:
        return FileSpec(path, absent=True)
    load_script = render_template("modules", "load.sh", init=prefix / "init.sh", setup=(), modules=[env.name])
    kernel_spec = {
        "argv": ["bash", "-c", load_script + _KERNEL_LAUNCH_COMMAND, "{connection_file}"],
        "display_name": env.kernel if isinstance(env.kernel, str) else f"Python ({env.name})",
        "language": "python",
        "metadata": {"debugger": True},
    }
    return FileSpec(path, json.dumps(kernel_spec, indent=2) + "\n")


def plan_resources(context: PlanContext[EnvsConfig]) -> Iterator[Resource[Any]]:
    """Yield the system-wide kernels of the host in `context`, which it needs even if another host writes the prefix."""
    if context.config.scope != "system":
        return
    prefix = PurePosixPath(context.prefix_settings.prefix)
    files = tuple(
        plan_kernel_spec_file(_SYSTEM_JUPYTER_DIRECTORY, prefix, env)
        for arch_prefix in context.host_class.arch_prefixes
        if arch_prefix.arch == context.host_class.hardware.arch
        for env in arch_prefix.declaration.envs
    )
    yield Resource(FILES, files, section="kernels")
