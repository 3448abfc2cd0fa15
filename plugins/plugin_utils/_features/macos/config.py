"""Defines `gpufleet_macos`: CUDA on a Mac whose release of macOS supports it."""

from collections.abc import Iterator
from typing import Annotated

from ..._config import scalars
from ..._config.base import BaseConfig
from ..._config.git_sources import GitRef, GitRepository
from ..._config.issues import ValidationIssue
from ..._config.model import ConfigModel
from ..._config.scalars import OneOrMany, build_pattern_validator, build_yaml_number_validator

_OTHER_LINUX_VARIABLES = ("slurm", "shared", "ec2")

_ReleaseVersion = Annotated[
    str, build_yaml_number_validator(9), build_pattern_validator(r"\d+(\.\d+){1,2}", 'Write it like "9.2".')
]
_AbsolutePath = Annotated[str, build_pattern_validator(r"/[^\x00-\x1f]+", "Give an absolute path on the Mac.")]
_FileName = Annotated[
    str, build_pattern_validator(r"\w[^/\x00-\x1f]*", "Give the name of a file in the downloads directory.")
]
_MacosBuild = Annotated[str, build_pattern_validator(r"\d+[A-Z]\d+[a-z]?", "Write it as `sw_vers` does, like 17F77.")]


class MacInstallerConfig(ConfigModel):
    """Declares one downloaded installer."""

    version: _ReleaseVersion
    """The release that the installer contains."""
    file: _FileName
    """The file name in `downloads`. The file is needed only until it is installed."""


class MacPytorchConfig(ConfigModel):
    """Declares a source build of PyTorch."""

    ref: GitRef
    """A commit or a tag. It is built once, so later commits on a branch are ignored."""
    git: GitRepository = "https://github.com/pytorch/pytorch.git"
    """The Git repository."""
    python: _AbsolutePath
    """The path of the Python to build for, which must be installed on the Mac."""
    pip: OneOrMany[scalars.PipRequirement] = ("numpy", "pyyaml<6", "cffi", "cmake<3.20")
    """The build requirements, and any other packages for its virtual environment."""


class MacosSettings(ConfigModel):
    """Declares the CUDA stack of a Mac."""

    downloads: _AbsolutePath
    """The Mac's directory with Apple's and NVIDIA's files. Root runs them, so restrict write access to yourself."""
    accept_licenses: bool = False
    """Accepts the licences of Xcode and CUDA on your behalf. Until it is true, neither is installed."""
    build: _MacosBuild | None = None
    """The build of macOS, for offline plans. A run probes it."""
    xcode: MacInstallerConfig
    """Apple's `.xip`, which is installed as `/Applications/Xcode_<version>.app` and selected as the active Xcode."""
    cuda: MacInstallerConfig
    """NVIDIA's `.dmg` of the toolkit."""
    cudnn: MacInstallerConfig | None = None
    """NVIDIA's `.tgz`."""
    pytorch: MacPytorchConfig | None = None
    """PyTorch, built from source for the Mac's GPU."""


class MacosConfig(BaseConfig):
    """Defines the variables of the role macos."""

    macos: MacosSettings | None = None
    """CUDA and PyTorch on a Mac with High Sierra, instead of all Linux features."""


def validate_macos(config: MacosConfig) -> Iterator[ValidationIssue]:
    """Yield an issue for each variable of `config` that cannot be combined with `gpufleet_macos`."""
    if not config.macos:
        return
    for variable in (*config.ROOT_VARIABLES, *config.PREFIX_VARIABLES, *_OTHER_LINUX_VARIABLES):
        if getattr(config, variable):
            message = "This is for Linux, and the host has gpufleet_macos. Do not set it for this host."
            yield ValidationIssue((variable,), message)
    if config.scope == "user":
        yield ValidationIssue(("macos",), "This needs root, and gpufleet_scope is user. Use system scope.")
