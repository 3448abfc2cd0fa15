"""Solves a CUDA toolkit with its libraries and its compiler, each from its configured source."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

from ....module_utils._resources.prefixes.micromamba import CONDA_SUBDIRS
from ....module_utils._utils.versions import get_major_minor
from ..._compatibility import Stack
from ..._compatibility.versions import parse_version
from ..._config.scalars import AUTO
from ..channel import DEFAULT_CHANNEL, UnsolvableError
from ..records import ExternalComponentRecord, LockError, Solution
from .base import BaseSolver, SolvedPart
from .nvidia_packages import NvidiaRepositoryIndex

_TOOLKIT_PACKAGES = ("cuda-nvcc", "cuda-cuobjdump", "cuda-libraries-dev")
_BUILD_PACKAGES = ("cuda-cupti-dev", "cuda-nvdisasm", "cuda-nvml-dev", "cuda-nvtx-dev")
_LEGACY_TOOLKIT_PACKAGE = "cudatoolkit"  # conda-forge's only toolkit package before CUDA 12
_CUDA_VERSION_PACKAGE = "cuda-version"
_MIN_GLIBC_WITH_GCC_14 = "2.39"  # Ubuntu 24.04 and EL 10 are the first with gcc 14's libstdc++


@dataclass(frozen=True)
class ComponentCandidate:
    """One version of a toolkit component, as conda specs or as an external component."""

    version: str
    specs: tuple[str, ...] = ()
    external_component: ExternalComponentRecord | None = None


class ToolkitSolver(BaseSolver):
    """The solver for a requirement of the kind `cuda`."""

    def solve_toolkit(self) -> Solution:
        """Return the solution for the best combination of components that conda can solve."""
        errors = []
        for components in self._iter_combinations():
            specs = [spec for component in components for spec in component.specs]
            try:
                conda = self._channel.solve_specs(specs, self._previous.conda) if specs else ()
            except UnsolvableError as error:
                errors.append(error)
            else:
                external_components = tuple(
                    component.external_component for component in components if component.external_component
                )
                return Solution(request=self._request, conda=conda, external_components=external_components)
        raise errors[0]

    def _iter_combinations(self) -> Iterator[tuple[ComponentCandidate, ...]]:
        """Yield the compatible combinations, best first. The channel lacks some builds, so the best may fail."""
        parts: tuple[SolvedPart, ...] = ("cudnn", "nccl")
        for cuda in self._iter_cuda_candidates():
            stack = replace(self._stack, cuda=cuda.version)
            libraries = [
                self._list_library_candidates(stack, part) for part in parts if getattr(self._requirement, part)
            ]
            yield from product([cuda], [self._select_compiler(cuda)], *libraries)

    def _iter_cuda_candidates(self) -> Iterator[ComponentCandidate]:
        requested_version, source = self._requirement.cuda or AUTO, self._get_component_source("cuda")
        if source == "nvidia":
            available_versions = self._repository.list_releases()
            for version in self._select_versions(
                self._stack, "cuda", requested_version, available_versions, self._repository.name
            ):
                files = self._repository.list_toolkit_files(version)
                component = ExternalComponentRecord(
                    name=_CUDA_VERSION_PACKAGE, version=get_major_minor(version), files=files
                )
                yield ComponentCandidate(version, external_component=component)
        elif source:
            yield ComponentCandidate(
                requested_version,
                external_component=ExternalComponentRecord(name=_CUDA_VERSION_PACKAGE, version=requested_version),
            )
        else:
            yield from self._iter_conda_cuda_candidates(requested_version)

    def _iter_conda_cuda_candidates(self, requested_version: str) -> Iterator[ComponentCandidate]:
        full_series, legacy_series = self._list_series("cuda-nvcc"), self._list_series(_LEGACY_TOOLKIT_PACKAGE)
        available_versions = (
            full_series
            if requested_version == AUTO and self._list_compatible_versions(self._stack, "cuda", full_series)
            else full_series + legacy_series
        )
        is_exact = requested_version.count(".") == 2
        for series in self._select_versions(
            self._stack, "cuda", get_major_minor(requested_version), available_versions, DEFAULT_CHANNEL
        ):
            if series in full_series:
                build_packages = (name for name in _BUILD_PACKAGES if series in self._list_series(name))
                patch_specs = [f"cuda-libraries-dev={requested_version}"] if is_exact else []
                yield ComponentCandidate(
                    series, (*_TOOLKIT_PACKAGES, f"{_CUDA_VERSION_PACKAGE}={series}", *patch_specs, *build_packages)
                )
            else:
                specs = (f"{_LEGACY_TOOLKIT_PACKAGE}={requested_version if is_exact else series}",)
                yield ComponentCandidate(
                    series, specs, ExternalComponentRecord(name=_CUDA_VERSION_PACKAGE, version=series)
                )

    def _list_library_candidates(self, stack: Stack, part: SolvedPart) -> list[ComponentCandidate]:
        requested_version, source = getattr(self._requirement, part), self._get_component_source(part)
        cuda = get_major_minor(stack.cuda or "")
        if source == "nvidia":
            files = self._repository.get_library_files(part, cuda)
            versions = self._select_versions(
                stack, part, requested_version, list(files), f"{self._repository.name}, for CUDA {cuda},"
            )
            return [
                ComponentCandidate(
                    version,
                    external_component=ExternalComponentRecord(name=part, version=version, files=files[version]),
                )
                for version in versions
            ]
        if source:
            return [
                ComponentCandidate(
                    requested_version, external_component=ExternalComponentRecord(name=part, version=requested_version)
                )
            ]
        versions = self._select_versions(
            stack, part, requested_version, self._channel.list_versions(part), DEFAULT_CHANNEL
        )
        glibc = parse_version(self._request.target.glibc or "2.17")
        if part == "nccl" and glibc.is_below(parse_version(_MIN_GLIBC_WITH_GCC_14)):
            linkable = {self._previous.get_package_version(part), *self._channel.list_versions_before_gcc(part, gcc=14)}
            versions.sort(key=lambda version: version not in linkable)  # the system's g++ cannot link the others
        return [
            ComponentCandidate(version, (f"{part}=={version}", *self._get_external_cuda_specs(cuda)))
            for version in versions
        ]

    def _get_external_cuda_specs(self, cuda: str) -> tuple[str, ...]:
        """Return the specs that select conda-forge's library builds for an external toolkit `cuda`."""
        if not self._get_component_source("cuda"):
            return ()
        if parse_version(cuda).major >= 12:
            return (f"{_CUDA_VERSION_PACKAGE}={cuda}",)
        is_any_minor = parse_version(cuda).major == 11 and cuda not in self._list_series(_LEGACY_TOOLKIT_PACKAGE)
        return (f"{_LEGACY_TOOLKIT_PACKAGE}={'11' if is_any_minor else cuda}",)

    def _select_compiler(self, cuda: ComponentCandidate) -> ComponentCandidate:
        """Return the compiler for the toolkit `cuda`. conda-forge's nvcc already depends on one.

        The sysroot is limited to glibc 2.28, whose headers work with every CUDA release.
        """
        requested_version, subdir = self._requirement.compiler or AUTO, CONDA_SUBDIRS[self._stack.arch]
        gxx, sysroot = f"gxx_{subdir}", f"sysroot_{subdir}<=2.28"
        if requested_version[0].isdigit():
            return ComponentCandidate(requested_version, (f"{gxx}={requested_version}", sysroot))
        if requested_version != AUTO or not self._get_component_source("cuda"):
            return ComponentCandidate("")
        tables = self._context.tables
        max_gcc = (tables.find_toolkit(parse_version(cuda.version)) or tables.toolkits[-1]).max_gcc
        if parse_version(cuda.version).is_below(parse_version("11.7")):
            max_gcc = min(max_gcc, 10)  # these releases accept gcc 11 but fail to compile its <functional>
        is_available = any(parse_version(version).major <= max_gcc for version in self._channel.list_versions(gxx))
        return ComponentCandidate("", (f"{gxx}<{max_gcc + 1}.0a0", sysroot) if is_available else ())

    def _select_versions(
        self,
        stack: Stack,
        part: SolvedPart,
        requested_version: str,
        available_versions: Sequence[str],
        source_name: str,
    ) -> list[str]:
        matching = [
            version
            for version in available_versions
            if requested_version == AUTO or f"{version}.".startswith(f"{requested_version}.")
        ]
        compatible = self._list_compatible_versions(stack, part, matching)
        # An explicit version is locked even if it is incompatible: the compatibility check reports it later.
        if candidates := compatible or ([] if requested_version == AUTO else matching):
            previous = self._previous.get_package_version(_CUDA_VERSION_PACKAGE if part == "cuda" else part)
            return sorted(candidates, key=lambda version: not f"{version}.".startswith(f"{previous}."))
        description = "that fits these hosts" if requested_version == AUTO else requested_version
        raise LockError(
            f"{source_name} has no {part} {description} for {stack.arch}.",
            f"It has {', '.join(available_versions) or 'none'}. Use one of those, another source or an archive.",
        )

    def _list_series(self, package: str) -> list[str]:
        return list(dict.fromkeys(map(get_major_minor, self._channel.list_versions(package))))

    def _get_component_source(self, part: str) -> str:
        """Return the configured source of `part`, or "" for conda-forge."""
        return next((source.source for source in self._requirement.component_sources if source.part == part), "")

    @cached_property
    def _repository(self) -> NvidiaRepositoryIndex:
        repository_os = next(
            source.location for source in self._requirement.component_sources if source.source == "nvidia"
        )
        return NvidiaRepositoryIndex(repository_os or self._request.target.os, self._stack.arch, self._context)
