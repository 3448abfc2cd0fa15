"""Lays out `CUDA_HOME` like NVIDIA's own toolkit, as symlinks to the files of CUDA, cuDNN and NCCL.

The directory contains only NVIDIA's files, so that its module shadows none of the user's executables or libraries. Its
nvcc finds a supported host compiler.
"""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from ..._utils import filesystem
from ..._utils.errors import HostError

CUDA_HOME_DIRECTORY = "cuda"
COMPONENT_DISPLAY_NAMES = {"cuda": "CUDA", "cudnn": "cuDNN", "nccl": "NCCL"}

LinkTargets = dict[str, str]  # keyed by the symlink's path relative to CUDA_HOME

_CONDA_PACKAGE_PATTERNS = {
    "cuda": r"cuda-|cudatoolkit-|cccl-|lib(cu(?!rl|dnn)|nv|npp)",
    "cudnn": "(lib)?cudnn-",
    "nccl": "nccl-",
}
_CONDA_PATH_PATTERN = re.compile(r"(?:targets/[^/]+/)?(bin|include|lib)/((?:cmake/|pkgconfig/|stubs/)?[^/]+)")
_DIRECTORY_MAP = {"bin": "bin", "include": "include", "lib64": "lib64", "lib": "lib64"}
_TARGET_DIRECTORIES = {"x86_64": ("x86_64-linux",), "aarch64": ("sbsa-linux", "aarch64-linux")}
_ELF_MACHINES = {62: "x86_64", 183: "aarch64", 21: "ppc64le"}
_DRIVER_LIBRARY_PATTERN = re.compile(r"lib64/lib(cuda\.so|nvidia-)")  # must come from the host's driver
_HOST_COMPILER_PATTERN = re.compile(r"bin/(gcc|g\+\+|cc|c\+\+)$")  # admins symlink an old compiler beside nvcc
_VERSION_SUFFIX_PATTERN = re.compile(r"(?<=^include/cudnn)(\w*)_v\d+\.h$|(?<=\.so)\.\d+(\.\d)?$")
_MAIN_FILES = {
    "cuda": ("bin/nvcc", "lib64/libcudart.so"),
    "cudnn": ("lib64/libcudnn.so",),
    "nccl": ("lib64/libnccl.so",),
}
_VERSION_FILES = {
    "cuda": ("include/cuda.h", "include/cuda_runtime_api.h", "version.txt", "version.json"),
    "cudnn": ("include/cudnn_version.h", "include/cudnn.h"),
    "nccl": ("include/nccl.h",),
}
_NVCC_PROFILE = """\
TOP = $(_HERE_)/..
CICC_PATH = $(TOP)/nvvm/bin
NVVMIR_LIBRARY_DIR = $(TOP)/nvvm/libdevice
PATH += $(_HERE_):$(CICC_PATH):
INCLUDES += "-I$(TOP)/include" $(_SPACE_)
LIBRARIES =+ $(_SPACE_) "-L$(TOP)/lib64/stubs" "-L$(TOP)/lib64"
"""
# Added only if the directory exists, because CMake rejects a missing include directory.
_CCCL_PROFILE_LINE = 'SYSTEM_INCLUDES += "-isystem" "$(TOP)/include/cccl" $(_SPACE_)\n'
_NVCC_WRAPPER_TEMPLATE = """\
#!/bin/sh
# nvcc asks gcc for its version before it reads nvcc.profile, so PATH has to be set here. -ccbin still works.
PATH={directory}:$PATH exec {directory}/nvcc "$@"
"""


def collect_conda_links(prefix: Path, component: str) -> LinkTargets:
    """Return the symlinks to the files of `component` in the conda prefix `prefix`."""
    links = {}
    for metadata_path in sorted((prefix / "conda-meta").glob("*.json")):
        files = (
            json.loads(metadata_path.read_bytes())["files"]
            if re.match(_CONDA_PACKAGE_PATTERNS[component], metadata_path.name)
            else ()
        )
        for match in filter(None, map(_CONDA_PATH_PATTERN.match, sorted(files))):
            links[f"{_DIRECTORY_MAP[match[1]]}/{match[2]}"] = str(prefix / match[0])
    if component == "cuda" and (prefix / "nvvm").exists():
        links["nvvm"] = str(prefix / "nvvm")
    elif libdevice := links.get("lib64/libdevice.10.bc"):  # XLA expects it below nvvm/
        links["nvvm/libdevice/libdevice.10.bc"] = libdevice
    return links


def collect_directory_links(directory: Path, component: str, arch: str) -> LinkTargets:
    """Return the symlinks to the files of `component` for `arch` in `directory`.

    For cuDNN and NCCL only files with the library's name are selected, so `directory` may contain other software.
    """
    links: LinkTargets = {}
    for root in (directory, *(directory / "targets" / name for name in _TARGET_DIRECTORIES[arch])):
        for source, destination in _DIRECTORY_MAP.items():
            for subdirectory in (root / source, root / source / f"{arch}-linux-gnu"):
                for entry in _iter_directory_entries(subdirectory):
                    if component == "cuda" or component in entry.name:
                        links.setdefault(f"{destination}/{entry.name}", str(entry))
    if component == "cuda":
        excluded = (*_DIRECTORY_MAP, "targets", "compiler")
        links |= {entry.name: str(entry) for entry in _iter_directory_entries(directory) if entry.name not in excluded}
    for name, target in list(links.items()):  # NVIDIA's packages create the unversioned names in their install scripts
        links.setdefault(_VERSION_SUFFIX_PATTERN.sub(_strip_version_suffix, name), target)
    return links


def validate_component(links: LinkTargets, component: str, version: str, arch: str, source: str) -> None:
    """Raise `HostError` unless `links` point to `version` of `component` for `arch`. Messages name `source`."""
    display_name = COMPONENT_DISPLAY_NAMES[component]
    if not (main_files := [Path(links[name]) for name in _MAIN_FILES[component] if name in links]):
        files = " or ".join(_MAIN_FILES[component])
        raise HostError(
            f"{source} has no {files}, so it is not {display_name} for Linux. Check the download or the path."
        )
    for path in filter(Path.is_file, main_files):
        with path.open("rb") as file:
            header = file.read(20)
        if header.startswith(b"\x7fELF") and (actual_arch := _ELF_MACHINES.get(header[18], "another CPU")) != arch:
            raise HostError(
                f"{source} is for {actual_arch}, not for {arch}. Give the toolkit targets, one for each CPU."
            )
    texts = (Path(links[name]).read_text(errors="replace") for name in _VERSION_FILES[component] if name in links)
    actual_version = next(filter(None, map(_parse_version, texts)), [])
    if any(int(expected) != actual for expected, actual in zip(version.split("."), actual_version)):
        version_text = ".".join(map(str, actual_version))
        raise HostError(f"{source} contains {display_name} {version_text}, not {version}. Correct the version.")


def merge_component_links(components: Mapping[str, LinkTargets], compilers: Mapping[str, str]) -> LinkTargets:
    """Merge the symlinks of `components` and `compilers` into those of one `CUDA_HOME`.

    A declared library replaces a copy of that library inside the CUDA toolkit.
    """
    libraries = [component for component in components if component != "cuda"]
    links = {
        name: target for name, target in components["cuda"].items() if not any(library in name for library in libraries)
    }
    for library in libraries:
        links |= components[library]
    if "bin/nvcc" in links:
        links |= {f"compiler/{name[4:]}": target for name, target in links.items() if name.startswith("bin/")}
        links |= {f"compiler/{name}": target for name, target in compilers.items()}
    excluded = ("bin/nvcc", "bin/nvcc.profile", "compiler/nvcc.profile")
    return {
        name: target
        for name, target in links.items()
        if not (name in excluded or _DRIVER_LIBRARY_PATTERN.match(name) or _HOST_COMPILER_PATTERN.match(name))
    }


def render_nvcc_files(cuda_home: Path, links: LinkTargets) -> dict[str, str]:
    """Return the nvcc wrapper and profile of `cuda_home` by relative path, or nothing if `links` have no nvcc."""
    if "compiler/nvcc" not in links:
        return {}
    profile = _NVCC_PROFILE + (_CCCL_PROFILE_LINE if "include/cccl" in links else "")
    return {
        "bin/nvcc": _NVCC_WRAPPER_TEMPLATE.format(directory=shlex.quote(str(cuda_home / "compiler"))),
        "compiler/nvcc.profile": profile,
    }


def write_cuda_home(cuda_home: Path, links: LinkTargets) -> None:
    """Create `links`, the nvcc wrapper and the nvcc profile in `cuda_home`."""
    for name, target in links.items():
        filesystem.write_symlink(cuda_home / name, target)
    for name, text in render_nvcc_files(cuda_home, links).items():
        filesystem.write_file(cuda_home / name, text, 0o755)


def is_cuda_home_current(cuda_home: Path, links: LinkTargets) -> bool:
    """Return whether `cuda_home` contains all of `links` and the current nvcc wrapper and profile."""
    try:
        are_links_current = all(os.readlink(f"{cuda_home}/{name}") == target for name, target in links.items())
    except OSError:
        return False
    nvcc_files = render_nvcc_files(cuda_home, links).items()
    return are_links_current and all(
        filesystem.read_regular_file(cuda_home / name) == text and os.access(cuda_home / name, os.X_OK)
        for name, text in nvcc_files
    )


def _iter_directory_entries(directory: Path) -> Iterator[Path]:
    return (entry for entry in sorted(directory.glob("[!.]*")) if entry.exists())


def _strip_version_suffix(match: re.Match[str]) -> str:
    return "" if match[1] is None else f"{match[1]}.h"


def _parse_version(text: str) -> list[int]:
    if match := re.search(r"#define +CUDA(?:RT)?_VERSION +(\d+)", text):
        return [int(match[1]) // 1000, int(match[1]) % 1000 // 10]
    if match := re.search(r'(?s)(?:^CUDA Version |"cuda"\s*:.*?"version"\s*:\s*")(\d+)\.(\d+)', text):
        return [int(match[1]), int(match[2])]
    return [
        int(number) for number in re.findall(r"#define +(?:CUDNN|NCCL)_(?:MAJOR|MINOR|PATCH|PATCHLEVEL) +(\d+)", text)
    ]
