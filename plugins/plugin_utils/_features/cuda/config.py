"""Defines `gpufleet_cuda`: CUDA toolkits and their libraries."""

import re
from collections.abc import Iterator
from itertools import combinations
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, TypeAdapter, ValidationError

from ..._config import scalars
from ..._config.base import BaseConfig
from ..._config.issues import ValidationIssue
from ..._config.model import ConfigModel
from ..._config.scalars import AUTO, OneOrMany
from ..._config.targets import TargetedItemConfig

CONDA_SOURCE, NVIDIA_SOURCE, SYSTEM_COMPILER = "conda-forge", "nvidia", "system"


class CudaComponentConfig(ConfigModel):
    """Declares the source of a toolkit or a library."""

    source: Literal["conda-forge", "nvidia"] | None = None
    """Where it is downloaded from. Defaults to `conda-forge`, but a library inherits `nvidia` from its toolkit."""
    archive: OneOrMany[scalars.ControllerFile] = ()
    """Files on the controller that contain it, as downloaded from NVIDIA."""
    path: scalars.HostPath | None = None
    """A directory on the host that already contains it. gpufleet only reads it."""


class CudaLibraryConfig(CudaComponentConfig):
    """Declares cuDNN or NCCL."""

    version: scalars.LibraryVersion = AUTO
    """The version. `auto` selects the newest that is compatible with the toolkit and the GPUs."""


def _expand_library_shorthand(value: Any) -> Any:
    """Convert a `value` that is only a version to the mapping `{"version": value}`."""
    if isinstance(value, dict):
        return value
    try:
        return {"version": TypeAdapter(scalars.LibraryVersion).validate_python(value)}
    except ValidationError as error:
        raise ValueError(error.errors()[0].get("ctx", {}).get("error", 'Write auto, or like "9.10".')) from error


def _validate_compiler(text: str) -> str:
    pattern = rf"{AUTO}|{SYSTEM_COMPILER}|\d+(\.\d+){{0,2}}|(?=.*g\+\+[^/]*$){scalars.HOST_PATH_PATTERN}"
    if not re.fullmatch(pattern, text):
        raise ValueError('Write auto, system, a version of gcc like "11", or the absolute path of a g++.')
    return text


_LibraryField = Annotated[
    CudaLibraryConfig, BeforeValidator(_expand_library_shorthand, json_schema_input_type=str | CudaLibraryConfig)
]
_CompilerField = Annotated[
    str, BeforeValidator(lambda value: str(value) if type(value) is int else value), AfterValidator(_validate_compiler)
]


class ToolkitConfig(CudaComponentConfig, TargetedItemConfig):
    """Declares one CUDA toolkit."""

    version: scalars.CudaVersion
    """`auto` selects the newest that is compatible with the GPUs and the driver. conda-forge has nvcc from 12.0 on."""
    cudnn: _LibraryField | None = None
    """The cuDNN to add: a version, `auto`, or a map."""
    nccl: _LibraryField | None = None
    """The NCCL to add: a version, `auto`, or a map."""
    compiler: _CompilerField = AUTO
    """The gcc that nvcc uses: a version from conda-forge, the path of a g++ on the host, or `system` for the user's."""
    packages_for: scalars.OsName | None = None
    """The OS whose NVIDIA repository is used, like `rhel-8`. Defaults to the oldest among the hosts."""
    default: bool = False
    """Makes it the version that `module load cuda` loads. Otherwise the first one installed remains the default."""
    state: Literal["present", "absent"] = "present"
    """`absent` removes its module and what gpufleet installed for it."""

    @property
    def name(self) -> str:
        """Return the module name for the declared version, which may be `auto`."""
        return f"cuda/{self.version}"

    @property
    def parts(self) -> dict[str, ToolkitConfig | CudaLibraryConfig]:
        """Return the toolkit and its declared libraries, by component name."""
        libraries = {"cudnn": self.cudnn, "nccl": self.nccl}
        return {"cuda": self, **{name: library for name, library in libraries.items() if library}}


class CudaConfig(BaseConfig):
    """Defines the variables of the role cuda."""

    cuda: OneOrMany[ToolkitConfig] = ()
    """CUDA toolkits, installed side by side as modules `cuda/<version>`."""


def list_present_toolkits(config: CudaConfig) -> list[ToolkitConfig]:
    """Return the toolkits of `config` that have `state: present`."""
    return [toolkit for toolkit in config.cuda if toolkit.state == "present"]


def validate_toolkits(config: CudaConfig) -> Iterator[ValidationIssue]:
    """Yield the issues in and between the toolkits of `config`."""
    for (_, first), (index, second) in combinations(enumerate(config.cuda), 2):
        if first.targets and second.targets and set(first.targets).isdisjoint(second.targets):
            continue
        if first.version == second.version:
            message = f"{first.version} is used twice. Remove or change one of them."
            yield ValidationIssue(("cuda", index, "version"), message)
        elif first.default and second.default and "absent" not in (first.state, second.state):
            message = "Another toolkit is the default already. Keep one of them."
            yield ValidationIssue(("cuda", index, "default"), message)
    for index, toolkit in enumerate(config.cuda):
        key_path = ("cuda", index)
        if toolkit.state == "absent" and toolkit.version == AUTO:
            message = "Name the version to remove, as `module avail cuda` shows it."
            yield ValidationIssue((*key_path, "version"), message)
        for name, component in toolkit.parts.items():
            if message := _get_component_error(component):
                yield ValidationIssue(key_path if name == "cuda" else (*key_path, name), message)
        paths = (toolkit.compiler, *(component.path or "" for component in toolkit.parts.values()))
        if config.scope == "system" and any(path.startswith("~") for path in paths):
            yield ValidationIssue(key_path, "System scope has no home directory to expand ~ to. Give an absolute path.")


def _get_component_error(component: ToolkitConfig | CudaLibraryConfig) -> str:
    source_keys = [key for key in ("source", "archive", "path") if getattr(component, key)]
    if len(source_keys) > 1:
        return f"It has {' and '.join(source_keys)}, which are mutually exclusive. Keep one of them."
    if (component.archive or component.path) and component.version == AUTO:
        return f"Give the version that the {source_keys[0]} contains: it is checked before any host is changed."
    return ""
