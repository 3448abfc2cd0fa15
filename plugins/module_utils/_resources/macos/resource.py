"""Installs the web driver, Xcode, the CUDA toolkit and cuDNN on a legacy Mac, and runs the builds that need them."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Optional

from ..._core.change import Change
from ..._core.host_context import HostContext
from ..._core.resource_type import ResourceType
from ..._facts.macos import read_property_list
from ..._utils import filesystem
from ..._utils.errors import HostError
from ..._utils.serialization import store_as
from ..._utils.versions import matches_version_prefix

_WEB_DRIVER_PLIST = Path("/Library/Extensions/GeForceWeb.kext/Contents/Info.plist")
_CUDA_DRIVER_PATH = Path("/Library/Frameworks/CUDA.framework")
_CUDA_INSTALLER_PATH = "CUDAMacOSXInstaller.app/Contents/MacOS/CUDAMacOSXInstaller"
_SMOKE_TEST_STEP = "trial"  # its key in the record
_RESTART_NOTICE = (
    "The web driver is not loaded, so the GPU has not been tested. Allow NVIDIA's software in Security & Privacy, "
    "restart the Mac, and run again."
)


@dataclass(frozen=True)
class MacComponentSpec:
    """One component that is installed from a file on the Mac."""

    version: str
    """The required version."""
    installer_path: str = field(metadata=store_as("download"))
    """The path of the installer or archive on the Mac."""
    path: str = ""
    """The installation directory."""


@dataclass(frozen=True)
class MacBuildSpec:
    """One build script, with its inputs and outputs."""

    name: str
    """The name of the build."""
    script: str
    """The bash script that runs the build."""
    output_paths: tuple[str, ...] = field(metadata=store_as("makes"))
    """The paths that the script creates."""
    input_paths: tuple[str, ...] = field(default=(), metadata=store_as("needs"))
    """The paths that the admin must provide on the Mac before the build."""


@dataclass(frozen=True)
class MacSpec:
    """The desired CUDA stack of one Mac."""

    accepts_licenses: bool
    """Whether the admin accepts the licenses of Xcode and CUDA."""
    web_driver: MacComponentSpec
    """The NVIDIA web driver for this build of macOS."""
    xcode: MacComponentSpec
    """The Xcode release to install and select."""
    cuda: MacComponentSpec
    """The CUDA toolkit."""
    smoke_test_command: str = field(metadata=store_as("trial"))
    """A bash script that fails unless the GPU works."""
    cudnn: Optional[MacComponentSpec] = None
    """The cuDNN release, which is installed into the toolkit's directory."""
    builds: tuple[MacBuildSpec, ...] = field(default=(), metadata=store_as("products"))
    """The builds to run. Each one runs again when its script changes."""


class _MacChangePlanner:
    """Plans the changes for `spec` on `host`.

    A killed installer leaves files that look complete, so a record maps each step to "" while the step is running.
    """

    def __init__(self, host: HostContext, spec: MacSpec) -> None:
        self.host, self.spec = host, spec
        self._record_path = host.state_directory / "macos.json"
        self._record = filesystem.read_record(self._record_path)
        self._prerequisite_errors: list[str] = []

    def plan_changes(self) -> list[Change]:
        """Return all changes in order, or raise one HostError that lists every missing prerequisite."""
        changes = [
            *self._plan_web_driver(),
            *self._plan_xcode(),
            *self._plan_cuda(),
            *self._plan_cudnn(),
            *self._plan_builds(),
        ]
        if self._prerequisite_errors:
            raise HostError("\n".join(dict.fromkeys(self._prerequisite_errors)))
        if "com.nvidia.web.GeForceWeb" not in (self.host.get_command_output("kextstat") or ""):
            self.host.notices.append(_RESTART_NOTICE)
        elif changes or self._record.get(_SMOKE_TEST_STEP) != self.spec.smoke_test_command:
            changes.append(self._create_script_change(_SMOKE_TEST_STEP, "try the GPU", self.spec.smoke_test_command))
        return changes

    def _plan_web_driver(self) -> Iterator[Change]:
        driver = self.spec.web_driver
        installed_version = read_property_list(_WEB_DRIVER_PLIST).get("CFBundleGetInfoString", "").rpartition(" ")[2]
        if installed_version != driver.version or self._is_step_incomplete("driver"):
            self._require_paths(driver.installer_path)
            install = partial(self.host.run_command, ["installer", "-pkg", driver.installer_path, "-target", "/"])
            yield self._create_recorded_change("driver", f"install web driver {driver.version}", install)
        if not re.search(r"\s1", self.host.get_command_output("nvram", "nvda_drv") or ""):
            select = partial(self.host.run_command, ["nvram", "nvda_drv=1%00"])
            yield Change("choose the web driver for the next boot", select)

    def _plan_xcode(self) -> Iterator[Change]:
        xcode = self.spec.xcode
        developer_directory = f"{xcode.path}/Contents/Developer"
        if is_missing := not os.path.exists(xcode.path):
            self._require_paths(xcode.installer_path)
            yield self._create_recorded_change("xcode", f"unpack Xcode {xcode.version}", self._unpack_xcode)
        else:
            _require_xcode(Path(xcode.path), xcode.version, xcode.path)
        if (self.host.get_command_output("xcode-select", "--print-path") or "").strip() != developer_directory:
            select = partial(self.host.run_command, ["xcode-select", "--switch", developer_directory])
            yield self._create_recorded_change("selection", f"select Xcode {xcode.version}", select)
        xcodebuild = f"{developer_directory}/usr/bin/xcodebuild"
        if is_missing or self.host.get_command_output(xcodebuild, "-license", "check") is None:
            self._require_license_acceptance()
            yield Change("accept Xcode's licence", partial(self.host.run_command, [xcodebuild, "-license", "accept"]))

    def _unpack_xcode(self) -> None:
        xcode, unpacked_path = self.spec.xcode, self.host.scratch_directory / "Xcode.app"
        self.host.run_command(["xip", "--expand", xcode.installer_path])
        _require_xcode(unpacked_path, xcode.version, xcode.installer_path)
        # The scratch directory may be on another file system, from which a move is not atomic.
        temporary_path = Path(f"{xcode.path}.gpufleet")
        filesystem.remove_tree(temporary_path)
        shutil.move(unpacked_path, temporary_path)
        temporary_path.rename(xcode.path)

    def _plan_cuda(self) -> Iterator[Change]:
        if not self._has_cuda() or self._is_step_incomplete("cuda"):
            self._require_paths(self.spec.cuda.installer_path)
            self._require_license_acceptance()
            yield self._create_recorded_change("cuda", f"install CUDA {self.spec.cuda.version}", self._install_cuda)

    def _has_cuda(self) -> bool:
        toolkit = Path(self.spec.cuda.path)
        return all(path.exists() for path in (toolkit / "bin/nvcc", toolkit / "samples", _CUDA_DRIVER_PATH))

    def _install_cuda(self) -> None:
        cuda, mount_point = self.spec.cuda, self.host.state_directory / "cuda-installer"
        mount_point.mkdir(exist_ok=True)
        detach_image = partial(self.host.run_command, ["hdiutil", "detach", "-force", mount_point])
        if os.path.ismount(mount_point):
            detach_image()
        self.host.run_command(
            ["hdiutil", "attach", "-readonly", "-nobrowse", "-mountpoint", mount_point, cuda.installer_path]
        )
        try:
            self.host.run_command([mount_point / _CUDA_INSTALLER_PATH, "--accept-eula", "--no-window"])
        finally:
            detach_image()
        if not self._has_cuda():
            raise HostError(
                f"{cuda.installer_path} did not install {cuda.path}. "
                f"Check that it is the installer of CUDA {cuda.version}."
            )

    def _plan_cudnn(self) -> Iterator[Change]:
        if not (cudnn := self.spec.cudnn):
            return
        installed_version = _read_cudnn_version(Path(cudnn.path))
        if installed_version and not matches_version_prefix(installed_version, cudnn.version):
            self._require_managed_cudnn(cudnn, installed_version)
        if not _has_cudnn(Path(cudnn.path), cudnn.version) or self._is_step_incomplete("cudnn"):
            self._require_paths(cudnn.installer_path)
            install = partial(self._install_cudnn, cudnn)
            yield self._create_recorded_change("cudnn", f"install cuDNN {cudnn.version}", install)

    def _require_managed_cudnn(self, cudnn: MacComponentSpec, installed_version: str) -> None:
        if "cudnn" not in self._record:
            raise HostError(
                f"{cudnn.path} has cuDNN {installed_version}, which gpufleet did not install, instead of "
                f"{cudnn.version}. Declare that version, or remove it."
            )

    def _install_cudnn(self, cudnn: MacComponentSpec) -> None:
        self.host.run_command(["tar", "-x", "--no-same-owner", "-f", cudnn.installer_path])
        unpacked_directory = self.host.scratch_directory / "cuda"
        if not _has_cudnn(unpacked_directory, cudnn.version):
            raise HostError(
                f"{cudnn.installer_path} does not contain cuDNN {cudnn.version} for macOS. Download that archive."
            )
        for path in (*unpacked_directory.glob("lib/libcudnn*"), unpacked_directory / "include/cudnn.h"):
            destination = cudnn.path / path.relative_to(unpacked_directory)
            destination.unlink(missing_ok=True)
            shutil.copy(path, destination, follow_symlinks=False)

    def _plan_builds(self) -> Iterator[Change]:
        for build in self.spec.builds:
            if self._record.get(build.name) != build.script or not all(map(os.path.exists, build.output_paths)):
                self._require_paths(*build.input_paths)
                yield self._create_script_change(build.name, f"build {build.name}", build.script)

    def _require_paths(self, *paths: str) -> None:
        missing_paths = (path for path in paths if not os.path.exists(path))
        self._prerequisite_errors += [f"{path} is missing. Copy it to the Mac." for path in missing_paths]

    def _require_license_acceptance(self) -> None:
        if not self.spec.accepts_licenses:
            self._prerequisite_errors.append(
                "Read the licences of Xcode and CUDA, and set gpufleet_macos.accept_licenses to true."
            )

    def _is_step_incomplete(self, step: str) -> bool:
        return self._record.get(step) == ""

    def _create_script_change(self, step: str, summary: str, script: str) -> Change:
        """Return a change that runs `script`, and records its text so that an edited script runs again."""
        run_script = partial(self.host.run_command, ["bash", "-euc", script])
        return self._create_recorded_change(step, summary, run_script, completed_value=script)

    def _create_recorded_change(
        self, step: str, summary: str, apply: Callable[[], object], completed_value: str = "done"
    ) -> Change:
        """Return a change that invalidates the smoke test, calls `apply`, and records `completed_value` for `step`."""

        def apply_and_record() -> None:
            self._update_record({step: "", _SMOKE_TEST_STEP: ""})
            apply()
            self._update_record({step: completed_value})

        return Change(summary, apply_and_record)

    def _update_record(self, entries: dict[str, str]) -> None:
        self._record |= entries
        filesystem.write_record(self._record_path, **self._record)


def plan_mac_changes(host: HostContext, spec: MacSpec) -> Iterator[Change]:
    """Yield the changes that install the stack in `spec` on `host`, and then test the GPU."""
    yield from _MacChangePlanner(host, spec).plan_changes()


def _require_xcode(application_path: Path, expected_version: str, source_path: str) -> None:
    """Raise HostError, which names `source_path`, unless `application_path` is Xcode `expected_version`."""
    version = read_property_list(application_path / "Contents/version.plist").get("CFBundleShortVersionString", "")
    if not matches_version_prefix(version, expected_version):
        raise HostError(
            f"{source_path} is not Xcode {expected_version}: its version is {version or 'unknown'}. Replace it."
        )


def _has_cudnn(directory: Path, version: str) -> bool:
    has_library = (directory / "lib/libcudnn.dylib").exists()
    return has_library and matches_version_prefix(_read_cudnn_version(directory), version)


def _read_cudnn_version(directory: Path) -> str:
    header = filesystem.read_regular_file(directory / "include/cudnn.h")
    return ".".join(re.findall(r"#define CUDNN_(?:MAJOR|MINOR|PATCHLEVEL)\s+(\d+)", header))


MAC = ResourceType("mac", MacSpec, plan_mac_changes)
"""Set up CUDA on a Mac with High Sierra.

Installs NVIDIA's web driver, Xcode, CUDA and cuDNN from files on the Mac, runs the builds, and tests the GPU.

Changes nothing while a required file is missing, and never restarts the Mac.

Examples:
    - name: Set up the Mac as planned
      gpufleet.stack.mac:
        site: "{{ lookup('gpufleet.stack.plan', 'macos').site }}"
        mac: "{{ lookup('gpufleet.stack.plan', 'macos').mac }}"
"""
