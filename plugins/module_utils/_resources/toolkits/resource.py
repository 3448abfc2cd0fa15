"""Assembles CUDA toolkits from conda-forge packages, NVIDIA's packages, archives or existing directories.

Each toolkit has a generation directory, which is also its conda prefix if it needs one. Its record is written last,
after the smoke test. An adopted directory is never modified.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal

from ..._core.change import Change
from ..._core.downloads import download_verified_file
from ..._core.host_context import HostContext
from ..._core.resource_type import ResourceType
from ..._core.uploads import Upload
from ..._utils import filesystem
from ..._utils.errors import HostError
from ..._utils.serialization import store_as
from ..generations.records import get_generation_record_path, reject_unmanaged_generation
from . import layout
from .unpacking import ToolkitExtractor

_RECORD_PATH = ".gpufleet/toolkit.json"
_UNPACKED_DIRECTORY = "parts"
_SMOKE_TEST_CONDITIONS = {  # maps a library, named like its header, to a C++ expression that is true if it works
    "cudnn": "cudnnGetVersion() == CUDNN_VERSION",
    "nccl": "ncclGetErrorString(ncclSuccess)",
}


@dataclass(frozen=True)
class ToolkitDownload:
    """A package that the host downloads."""

    url: str
    """The download URL."""
    sha256: str
    """The expected SHA-256 of the file."""
    size: int
    """The file size in bytes."""


@dataclass(frozen=True)
class ToolkitComponentSpec:
    """CUDA or one of its libraries. Without `path`, `archives` or `downloads`, it comes from conda packages."""

    name: Literal["cuda", "cudnn", "nccl"]
    """The name of the component."""
    version: str
    """The expected version of the component's files."""
    path: str = ""
    """A directory on the host that contains the component. It is never modified."""
    archives: tuple[Upload, ...] = ()
    """Files on the controller that contain the component."""
    downloads: tuple[ToolkitDownload, ...] = ()
    """Packages to download that contain the component."""

    @property
    def needs_unpacking(self) -> bool:
        """Whether the component comes from archives or downloaded packages."""
        return bool(self.archives or self.downloads)


@dataclass(frozen=True)
class ToolkitSpec:
    """The desired state of one CUDA toolkit."""

    name: str
    """The name of the toolkit's module."""
    path: str
    """The directory of the toolkit's generation."""
    arch: str
    """The CPU architecture of the toolkit."""
    components: tuple[ToolkitComponentSpec, ...] = field(metadata=store_as("parts"))
    """CUDA and its libraries."""
    cxx: str = ""
    """The path of the g++ that nvcc uses. Defaults to the g++ on each user's PATH."""


def plan_toolkit_changes(host: HostContext, specs: tuple[ToolkitSpec, ...]) -> Iterator[Change]:
    """Yield a change for each toolkit in `specs` that is missing or damaged on `host`."""
    for toolkit in specs:
        yield from _plan_toolkit(host, toolkit)


def _plan_toolkit(host: HostContext, toolkit: ToolkitSpec) -> Iterator[Change]:
    path = Path(toolkit.path)
    cuda_home = path / layout.CUDA_HOME_DIRECTORY
    reject_unmanaged_generation(path)
    if toolkit.cxx and path not in Path(toolkit.cxx).parents and not os.access(toolkit.cxx, os.X_OK):
        raise HostError(f"{toolkit.cxx}, the compiler of {toolkit.name}, is not an executable on this host.")
    record, adopted = filesystem.read_record(path / _RECORD_PATH), _collect_adopted_links(toolkit)
    stale = [
        component
        for component in toolkit.components
        if component.needs_unpacking and not _is_component_intact(path, record, component)
    ]
    if not record:
        summary = f"lay out {toolkit.name}"
    elif stale:
        summary = (
            f"repair {toolkit.name}: {', '.join(layout.COMPONENT_DISPLAY_NAMES[component.name] for component in stale)}"
        )
    elif adopted != record["adopted"] or not layout.is_cuda_home_current(cuda_home, record["links"]):
        summary = f"repair {toolkit.name}: its layout"
    else:
        return
    uploads = tuple(archive for component in stale for archive in component.archives)
    description = "".join(
        f"{layout.COMPONENT_DISPLAY_NAMES[component.name]} {component.version} "
        f"from {_describe_component_source(component)}\n"
        for component in toolkit.components
    )
    yield Change(
        summary, partial(_install_toolkit, host, toolkit, stale, record), after=description, required_uploads=uploads
    )


def _describe_component_source(component: ToolkitComponentSpec) -> str:
    if component.downloads:
        return "NVIDIA's packages"
    return component.path or ", ".join(Path(archive.source).name for archive in component.archives) or "conda-forge"


def _collect_adopted_links(toolkit: ToolkitSpec) -> dict[str, layout.LinkTargets]:
    links: dict[str, layout.LinkTargets] = {}
    for component in (component for component in toolkit.components if component.path):
        directory = Path(component.path)
        if not directory.is_dir():
            raise HostError(f"{directory} is not a directory on this host. For a file on the controller, use archive.")
        if component.name == "cuda" and ((directory / "bin/env").exists() or (directory / "conda-meta").exists()):
            raise HostError(
                f"{directory} contains more than CUDA, and its module would shadow users' tools. Install a toolkit."
            )
        links[component.name] = layout.collect_directory_links(directory, component.name, toolkit.arch)
        layout.validate_component(
            links[component.name], component.name, component.version, toolkit.arch, component.path
        )
    return links


def _is_component_intact(generation: Path, record: dict[str, Any], component: ToolkitComponentSpec) -> bool:
    files = record.get("unpacked", {}).get(component.name, {})
    directory = generation / _UNPACKED_DIRECTORY / component.name
    return bool(files) and all(
        filesystem.get_file_signature(f"{directory}/{name}") == signature for name, signature in files.items()
    )


def _install_toolkit(
    host: HostContext, toolkit: ToolkitSpec, stale: Sequence[ToolkitComponentSpec], record: dict[str, Any]
) -> None:
    path = Path(toolkit.path)
    if not get_generation_record_path(path).exists():
        filesystem.write_record(get_generation_record_path(path), name=toolkit.name)
    unpacked = record.get("unpacked", {}) | {
        component.name: _unpack_component(host, toolkit, component) for component in stale
    }
    adopted = _collect_adopted_links(toolkit)
    links_by_component: dict[str, layout.LinkTargets] = {
        component.name: adopted.get(component.name) or _collect_component_links(toolkit, component)
        for component in toolkit.components
    }
    links = layout.merge_component_links(links_by_component, _find_compiler_tools(toolkit.cxx)) | {"lib": "lib64"}
    for name in set(record.get("links", ())) - set(links):
        (path / layout.CUDA_HOME_DIRECTORY / name).unlink(missing_ok=True)
    layout.write_cuda_home(path / layout.CUDA_HOME_DIRECTORY, links)
    if "compiler/nvcc" in links and toolkit.arch == os.uname().machine:
        _run_smoke_test(
            host,
            toolkit,
            [name for name in _SMOKE_TEST_CONDITIONS if name in links_by_component and f"include/{name}.h" in links],
        )
    filesystem.write_record(path / _RECORD_PATH, unpacked=unpacked, adopted=adopted, links=links)


def _collect_component_links(toolkit: ToolkitSpec, component: ToolkitComponentSpec) -> layout.LinkTargets:
    if component.needs_unpacking:
        return layout.collect_directory_links(
            Path(toolkit.path, _UNPACKED_DIRECTORY, component.name), component.name, toolkit.arch
        )
    return layout.collect_conda_links(Path(toolkit.path), component.name)


def _find_compiler_tools(cxx: str) -> dict[str, str]:
    """Return the paths of `cxx` and of the gcc and ar that belong to it, keyed by tool name."""
    if not cxx:
        return {}
    paths = {tool: Path(cxx).with_name(Path(cxx).name.replace("g++", tool)) for tool in ("g++", "gcc", "ar")}
    return {tool: str(path) for tool, path in paths.items() if path.exists()}


def _unpack_component(
    host: HostContext, toolkit: ToolkitSpec, component: ToolkitComponentSpec
) -> dict[str, list[int] | None]:
    directory = Path(toolkit.path, _UNPACKED_DIRECTORY, component.name)
    temporary_directory = directory.with_name(f".{component.name}.new")
    archive = host.scratch_directory / "archive"
    filesystem.remove_tree(temporary_directory)
    try:
        extractor = ToolkitExtractor(temporary_directory)
        for upload in component.archives:
            host.start_step(f"unpack {Path(upload.source).name}")
            host.upload_store.copy_verified_file(upload, archive)
            extractor.extract_archive(archive, upload.source)
        for download in component.downloads:
            extractor.extract_archive(
                download_verified_file(host, download.url, download.sha256, download.size), download.url
            )
        extractor.create_symlinks()
        links = layout.collect_directory_links(temporary_directory, component.name, toolkit.arch)
        layout.validate_component(
            links, component.name, component.version, toolkit.arch, _describe_component_source(component)
        )
        filesystem.remove_tree(directory)
        temporary_directory.rename(directory)
    finally:
        filesystem.remove_tree(temporary_directory)
    files = (Path(parent, name) for parent, _, names in os.walk(directory) for name in names)
    return {str(file.relative_to(directory)): filesystem.get_file_signature(file) for file in files}


def _run_smoke_test(host: HostContext, toolkit: ToolkitSpec, libraries: Sequence[str]) -> None:
    """Compile and run a program with `toolkit` that links `libraries`. The program needs no GPU."""
    cuda_home = Path(toolkit.path, layout.CUDA_HOME_DIRECTORY)
    lines = [f"#include <{name}.h>" for name in libraries] + ["#include <string>", "__global__ void kernel() {}"]
    conditions = " && ".join([*(_SMOKE_TEST_CONDITIONS[name] for name in libraries), 'std::string("a").size()'])
    filesystem.write_file(
        host.scratch_directory / "trial.cu", "\n".join([*lines, f"int main() {{ return !({conditions}); }}\n"])
    )
    variables = {"LD_LIBRARY_PATH": str(cuda_home / "lib64")}
    try:
        host.run_command(
            [cuda_home / "bin/nvcc", "trial.cu", "-o", "trial", *(f"-l{name}" for name in libraries)],
            environment_variables=variables,
        )
        host.run_command([host.scratch_directory / "trial"], environment_variables=variables)
    except (HostError, OSError) as error:
        if toolkit.cxx:
            raise HostError(f"The toolkit cannot build and run a program with {toolkit.cxx}. {error}") from error
        host.notices.append(
            f"{toolkit.name} has no compiler of its own, and failed to build a program with this host's. {error}"
        )


def find_added_files(generation: Path) -> Iterator[Path]:
    """Yield the unmanaged files in the `CUDA_HOME` of `generation`."""
    cuda_home = generation / layout.CUDA_HOME_DIRECTORY
    paths = (Path(parent, name) for parent, _, names in os.walk(cuda_home) for name in names)
    yield from (path for path in paths if not _is_managed(path, cuda_home))


def _is_managed(path: Path, cuda_home: Path) -> bool:
    return path.is_symlink() or str(path.relative_to(cuda_home)) in ("bin/nvcc", "compiler/nvcc.profile")


def remove_toolkit_generation(host: HostContext, generation: Path) -> None:
    """Remove `generation` and its record. Keep unmanaged files in its `CUDA_HOME`, with a notice on `host`."""
    cuda_home = generation / layout.CUDA_HOME_DIRECTORY
    (generation / _RECORD_PATH).unlink(missing_ok=True)
    for parent, directories, files in os.walk(cuda_home, topdown=False):
        for path in (Path(parent, name) for name in (*files, *directories)):
            if _is_managed(path, cuda_home):
                path.unlink()
        with suppress(OSError):
            os.rmdir(parent)
    if cuda_home.exists():
        host.notices.append(f"{cuda_home} contains files that gpufleet did not make, and they stay.")
        for path in set(generation.iterdir()) - {cuda_home}:
            filesystem.remove_tree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
    else:
        filesystem.remove_tree(generation)
    get_generation_record_path(generation).unlink()


TOOLKITS = ResourceType("toolkits", tuple[ToolkitSpec, ...], plan_toolkit_changes)
"""Lay out CUDA toolkits with cuDNN and NCCL.

Combines CUDA, cuDNN and NCCL into one C(CUDA_HOME), and compiles a test program with it.

Each component comes from the conda prefix at O(toolkits[].path), archives, packages, or a directory on the host.

Archives and packages are only extracted. Their scripts never run, and a bundled driver is skipped.

Examples:
    - name: Lay out the planned toolkits
      gpufleet.stack.toolkits:
        site: "{{ lookup('gpufleet.stack.plan', 'cuda').site }}"
        toolkits: "{{ lookup('gpufleet.stack.plan', 'cuda').toolkits }}"
"""
