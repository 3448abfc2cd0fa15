"""Reads NVIDIA's apt and dnf repositories on the controller to find the packages of each toolkit component.

Hosts download those packages, verify their hashes and unpack them. No package manager runs, so no driver can be
installed as a dependency.
"""

import gzip
import hashlib
import http.client
import posixpath
import re
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from ....module_utils._core.host_context import HostContext, HostSettings
from ....module_utils._facts.host_facts import get_numeric_version_key
from ....module_utils._resources.packages import openpgp
from ....module_utils._utils.errors import HostError
from ....module_utils._utils.network import NetworkSettings
from ..._platforms import systems
from ..records import FileRecord, LockError
from ..solver_context import SolverContext

_METAPACKAGES = ("cuda-compiler", "cuda-libraries", "cuda-libraries-dev")
_BUILD_PACKAGES = ("cuda-cupti", "cuda-cupti-dev", "cuda-nvdisasm", "cuda-nvml-dev", "cuda-nvtx")
_LIBRARY_PACKAGE_PATTERNS = {
    "cudnn": r"libcudnn\d+(?:-dev|-headers)?(?:-cuda-(\d+))?",
    "nccl": r"libnccl(?:\d|-dev)?()",
}
_MIN_CUDA_MAJOR = 11  # older releases use other package names for their libraries
_DEPENDENCY_PATTERN = re.compile(r"([\w.+-]+)(?: \([>=]+ ([\d.]+)[^)]*\))?[^,]*")


@dataclass(frozen=True)
class NvidiaPackage:
    """One version of a package in the repository index."""

    name: str  # RPM's -devel is normalized to -dev
    version: str
    revision: str
    file: FileRecord
    dependencies: tuple[tuple[str, str], ...]  # pairs of name and minimum version, which may be empty

    @property
    def cuda(self) -> str:
        """Return the CUDA release that the library was built for, or "" if its revision names none."""
        return self.revision.partition("cuda")[2]


class NvidiaRepositoryIndex:
    """The signature-verified package index of NVIDIA's repository for `os` and `arch`."""

    def __init__(self, os: str | None, arch: str, context: SolverContext) -> None:
        system = systems.get_operating_system(os, arch)
        package_set = systems.PackageSetRow(repositories=("nvidia",))
        repositories = system.build_repository_config(package_set, context.network).repositories
        if not repositories:
            supported_systems = ", ".join(systems.list_supported_systems())
            raise LockError(
                f"NVIDIA has no known repository for {os}.", f"Set packages_for to one of {supported_systems}."
            )
        self._repository, self._mirror = repositories[0], context.network.mirrors.nvidia
        self._network = NetworkSettings(ca_certificates=context.network.ca_bundle or "")
        self.name = f"NVIDIA's repository for {system.name}"
        self._packages: dict[str, list[NvidiaPackage]] = defaultdict(list)  # newest first
        packages = self._iter_apt_packages() if system.tool == "apt" else self._iter_dnf_packages()
        for package in sorted(packages, key=_get_package_version_key)[::-1]:
            self._packages[package.name].append(package)

    def list_releases(self) -> list[str]:
        """Return the supported CUDA releases in the repository, newest first."""
        names = (name for name in self._packages if re.fullmatch(r"cuda-compiler-\d+-\d+", name))
        releases = {package.version for name in names for package in self._packages[name]}
        return sorted(
            (release for release in releases if get_numeric_version_key(release)[0] >= _MIN_CUDA_MAJOR),
            key=get_numeric_version_key,
            reverse=True,
        )

    def list_toolkit_files(self, release: str) -> tuple[FileRecord, ...]:
        """Return the package files of the CUDA `release`, each in the version that the release shipped.

        Only dependencies with the release in their name are followed, which excludes all driver packages.
        """
        suffix = "-{}-{}".format(*release.split("."))
        queue = [(f"{name}{suffix}", release) for name in _METAPACKAGES]
        queue += [(f"{name}{suffix}", "") for name in _BUILD_PACKAGES]
        selected: dict[str, NvidiaPackage] = {}
        while queue:
            # Versioned dependencies are resolved first, so that an unversioned one cannot select a later update.
            name, min_version = queue.pop(next((index for index, (_, version) in enumerate(queue) if version), 0))
            if name.endswith(suffix) and name not in selected and (candidates := self._packages.get(name)):
                selected[name] = next(
                    (package for package in candidates if package.version == min_version), candidates[0]
                )
                queue += selected[name].dependencies
        return tuple(selected[name].file for name in sorted(selected))

    def get_library_files(self, part: str, cuda: str) -> dict[str, tuple[FileRecord, ...]]:
        """Return the package files of the library `part` by version, newest first.

        Each version uses the build for the release `cuda`, or else the nearest build for the same major version.
        """
        major = cuda.partition(".")[0]
        builds: dict[str, dict[str, dict[str, FileRecord]]] = defaultdict(lambda: defaultdict(dict))
        for name, packages in self._packages.items():
            if name_match := re.fullmatch(_LIBRARY_PACKAGE_PATTERNS[part], name):
                for package in packages:
                    if (name_match[1] or package.cuda.partition(".")[0]) == major:
                        builds[package.version][package.cuda].setdefault(name, package.file)

        def get_distance_key(built_for: str) -> tuple[bool, int]:
            minor_difference = (get_numeric_version_key(built_for)[1:] or [0])[0] - get_numeric_version_key(cuda)[1]
            return minor_difference > 0, abs(minor_difference)

        versions = sorted(builds, key=get_numeric_version_key, reverse=True)
        return {
            version: tuple(builds[version][min(builds[version], key=get_distance_key)].values()) for version in versions
        }

    def _iter_apt_packages(self) -> Iterator[NvidiaPackage]:
        names_by_sha256 = dict(
            re.findall(r"(?m)^ (\w{64}) +\d+ (?:\./)?(Packages(?:\.gz)?)$", self._fetch_signed_text("InRelease"))
        )
        if not names_by_sha256:
            raise LockError(f"{self._repository.url} lists no packages.", "Check gpufleet_network.mirrors.nvidia.")
        sha256, index_name = max(names_by_sha256.items(), key=lambda item: item[1])
        for stanza in self._fetch_index(index_name, sha256).decode().split("\n\n"):
            if fields := dict(re.findall(r"(?m)^([\w-]+): (.*)", stanza)):
                version, _, revision = fields["Version"].partition("-")
                file = self._build_file_record(fields["Filename"], fields["SHA256"], fields["Size"])
                dependencies = tuple(_DEPENDENCY_PATTERN.findall(fields.get("Depends", "")))
                yield NvidiaPackage(fields["Package"], version, revision, file, dependencies)

    def _iter_dnf_packages(self) -> Iterator[NvidiaPackage]:
        repomd = ElementTree.fromstring(self._fetch_signed_text("repodata/repomd.xml", "repodata/repomd.xml.asc"))
        primary = _require_child_element(repomd, "data[@type='primary']")
        index = self._fetch_index(
            _require_child_element(primary, "location").attrib["href"], primary.findtext("{*}checksum", "")
        )
        for element in ElementTree.fromstring(index):
            version = _require_child_element(element, "version").attrib
            size = _require_child_element(element, "size").attrib["package"]
            location = _require_child_element(element, "location").attrib["href"]
            file = self._build_file_record(location, element.findtext("{*}checksum", ""), size)
            entries = element.iterfind("{*}format/{*}requires/{*}entry")
            dependencies = tuple((_to_apt_name(entry.attrib["name"]), entry.get("ver", "")) for entry in entries)
            yield NvidiaPackage(
                _to_apt_name(element.findtext("{*}name", "")), version["ver"], version["rel"], file, dependencies
            )

    def _build_file_record(self, name: str, sha256: str, size: str) -> FileRecord:
        path = posixpath.normpath(f"{self._repository.url.removeprefix(self._mirror)}/{name}").lstrip("/")
        return FileRecord(file=path, sha256=sha256, size=int(size))

    def _fetch_index(self, name: str, sha256: str) -> bytes:
        data = self._fetch_file(name)
        if (actual_sha256 := hashlib.sha256(data).hexdigest()) != sha256:
            raise LockError(
                f"{self._repository.url}/{name} is not the file that was signed: "
                f"expected SHA-256 {sha256}, got {actual_sha256}.",
                "The repository may be in the middle of an update. Try again.",
            )
        return gzip.decompress(data) if name.endswith(".gz") else data

    def _fetch_signed_text(self, name: str, signature_name: str = "") -> str:
        host_context = HostContext(HostSettings("", network=self._network))
        try:
            keys = openpgp.parse_public_keys(openpgp.fetch_signing_keys(host_context, self._repository).encode())
        except HostError as error:
            raise LockError(str(error), "The controller must be able to read the repository to lock it.") from error
        with tempfile.TemporaryDirectory() as directory:
            keyring, signed_file, signature_file = (
                Path(directory, file_name) for file_name in ("keys.gpg", "text", "signature")
            )
            keyring.write_bytes(b"".join(keys.values()))
            signed_file.write_bytes(self._fetch_file(name))
            if signature_name:
                signature_file.write_bytes(self._fetch_file(signature_name))
            argv = [
                "gpgv",
                "--homedir",
                directory,
                "--keyring",
                keyring,
                *([signature_file] if signature_name else ["-o", "-"]),
                signed_file,
            ]
            try:
                result = subprocess.run(list(map(str, argv)), capture_output=True, text=True, check=False)
            except FileNotFoundError as error:
                raise LockError("The controller needs gpgv to verify NVIDIA's signature.", "Install gpgv.") from error
            if result.returncode:
                error_message = f"{self._repository.url}/{name} is not signed by the repository's key."
                raise LockError(error_message, "Check gpufleet_network.mirrors.nvidia.")
            return signed_file.read_text() if signature_name else result.stdout

    def _fetch_file(self, name: str) -> bytes:
        url = f"{self._repository.url}/{name}"
        try:
            with self._network.build_url_opener().open(url, timeout=120) as response:
                return bytes(response.read())
        except (OSError, http.client.HTTPException) as error:
            fix = "Check the controller's network, or set gpufleet_network.mirrors.nvidia."
            raise LockError(f"{url} cannot be read: {error}.", fix) from error


def _get_package_version_key(package: NvidiaPackage) -> tuple[list[int], list[int]]:
    return get_numeric_version_key(package.version), get_numeric_version_key(package.revision)


def _to_apt_name(name: str) -> str:
    return name.replace("-devel", "-dev")


def _require_child_element(element: ElementTree.Element, name: str) -> ElementTree.Element:
    if (child := element.find(f"{{*}}{name}")) is None:
        raise LockError(f"The index of NVIDIA's repository has no {name}.", "Check gpufleet_network.mirrors.nvidia.")
    return child
