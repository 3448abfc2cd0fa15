"""Tests the resource type `mac`."""

import os
import plistlib
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._resources.macos.resource import (
    MAC,
    MacBuildSpec,
    MacComponentSpec,
    MacSpec,
)
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import HostError
from tests.unit.host.resources.fake_system import CommandError

DRIVER_VERSION, XCODE_PATH, CUDA_PATH = (
    "387.10.10.10.35.106",
    "/Applications/Xcode_9.2.app",
    "/Developer/NVIDIA/CUDA-9.2",
)
BUILD = MacBuildSpec("samples", "make samples", ("/opt/deviceQuery",), ("/downloads/samples.tgz",))
SPEC = MacSpec(
    accepts_licenses=True,
    web_driver=MacComponentSpec(DRIVER_VERSION, "/downloads/WebDriver.pkg"),
    xcode=MacComponentSpec("9.2", "/downloads/Xcode_9.2.xip", XCODE_PATH),
    cuda=MacComponentSpec("9.2", "/downloads/cuda.dmg", CUDA_PATH),
    smoke_test_command="/opt/deviceQuery",
    cudnn=MacComponentSpec("7.1", "/downloads/cudnn.tgz", CUDA_PATH),
    builds=(BUILD,),
)
SMOKE_TEST = "try the GPU"


def build_cudnn_files(directory, version):
    macros = zip(("MAJOR", "MINOR", "PATCHLEVEL"), version.split("."), strict=True)
    header = "".join(f"#define CUDNN_{name} {value}\n" for name, value in macros)
    return {f"{directory}/include/cudnn.h": header, f"{directory}/lib/libcudnn.dylib": version}


def build_xcode_files(directory, version):
    return {f"{directory}/Contents/version.plist": plistlib.dumps({"CFBundleShortVersionString": version})}


class FakeMac:
    """A Mac that has all downloads and no installed component."""

    def __init__(self, system):
        self._host, self._outputs = system.host, {}
        self.xcode_archive_version, self.cudnn_archive_version = "9.2", "7.1.4"
        scratch_directory, write_files = system.host.context.scratch_directory, system.host.write_files
        components = (SPEC.web_driver, SPEC.xcode, SPEC.cuda, SPEC.cudnn)
        write_files(dict.fromkeys([*(component.installer_path for component in components), *BUILD.input_paths], ""))
        os.mkdir("/Applications")
        handlers = {
            "installer -pkg": self._install_web_driver,
            "nvram|xcode-select|.*/xcodebuild": self._run_settings_command,
            "xip --expand": lambda _: write_files(
                build_xcode_files(scratch_directory / "Xcode.app", self.xcode_archive_version)
            ),
            "tar -x": lambda _: write_files(build_cudnn_files(scratch_directory / "cuda", self.cudnn_archive_version)),
            ".*/CUDAMacOSXInstaller --accept-eula": self.install_cuda,
            "bash -euc 'make ": lambda _: write_files({"/opt/deviceQuery": ""}),
            "hdiutil|bash -euc /opt/deviceQuery": lambda _: "",
        }
        for pattern, handler in handlers.items():
            system.add_handler(pattern, handler)

    def load_web_driver(self):
        self._host.add_command("kextstat", "  110    0 0xffffff7f81a00000 0xa8000 com.nvidia.web.GeForceWeb (10.3.1)\n")

    def install_cuda(self, _argv):
        self._host.write_files({f"{CUDA_PATH}/bin/nvcc": ""})
        for directory in ("samples", "include", "lib", "/Library/Frameworks/CUDA.framework"):
            Path(CUDA_PATH, directory).mkdir(parents=True, exist_ok=True)

    def _install_web_driver(self, _argv):
        plist = plistlib.dumps({"CFBundleGetInfoString": f"GeForceWeb 10.31.17 {DRIVER_VERSION}"})
        self._host.write_files({"/Library/Extensions/GeForceWeb.kext/Contents/Info.plist": plist})

    def _run_settings_command(self, argv):
        """Store the setting that `argv` changes, or return the one that it queries."""
        match argv[1:]:
            case ["nvda_drv=1%00"]:
                self._outputs[argv[0]] = "nvda_drv\t1%00\n"
            case ["--switch", directory]:
                self._outputs[argv[0]] = f"{directory}\n"
            case ["-license", "accept"]:
                self._outputs[argv[0]] = ""
            case _ if argv[0] not in self._outputs:
                raise CommandError("")
        return self._outputs[argv[0]]


@pytest.fixture
def mac(system):
    return FakeMac(system)


@pytest.fixture
def configured_mac(fake_host, mac):
    mac.load_web_driver()
    fake_host.apply_changes(MAC, SPEC)
    return mac


def test_mac_installs_stack_and_tests_gpu_after_restart(fake_host, mac):
    assert fake_host.apply_changes(MAC, SPEC) == [
        f"install web driver {DRIVER_VERSION}",
        "choose the web driver for the next boot",
        "unpack Xcode 9.2",
        "select Xcode 9.2",
        "accept Xcode's licence",
        "install CUDA 9.2",
        "install cuDNN 7.1",
        "build samples",
    ]
    assert Path(CUDA_PATH, "lib/libcudnn.dylib").read_text() == "7.1.4"
    assert os.listdir("/Applications") == ["Xcode_9.2.app"]
    assert "restart the Mac" in fake_host.context.notices[0]
    mac.load_web_driver()
    assert fake_host.apply_changes(MAC, SPEC) == [SMOKE_TEST]
    assert fake_host.plan_changes(MAC, SPEC) == []


@pytest.mark.parametrize(
    ("removed_path", "overrides", "expected_changes"),
    [
        (f"{CUDA_PATH}/bin/nvcc", {}, ["install CUDA 9.2"]),
        (f"{CUDA_PATH}/lib/libcudnn.dylib", {}, ["install cuDNN 7.1"]),
        ("/opt/deviceQuery", {}, ["build samples"]),
        (None, {"builds": (replace(BUILD, script="make -j2 samples"),)}, ["build samples"]),
    ],
)
@pytest.mark.usefixtures("configured_mac")
def test_mac_repeats_only_affected_step_and_smoke_test(fake_host, removed_path, overrides, expected_changes):
    if removed_path:
        os.remove(removed_path)
    assert fake_host.apply_changes(MAC, replace(SPEC, **overrides)) == [*expected_changes, SMOKE_TEST]
    assert fake_host.plan_changes(MAC, replace(SPEC, **overrides)) == []


@pytest.mark.usefixtures("configured_mac")
def test_converged_mac_needs_neither_downloads_nor_license_option(fake_host):
    shutil.rmtree("/downloads")
    assert fake_host.plan_changes(MAC, replace(SPEC, accepts_licenses=False)) == []


def test_mac_replaces_cudnn_that_it_installed(fake_host, configured_mac):
    configured_mac.cudnn_archive_version = "7.2.1"
    spec = replace(SPEC, cudnn=replace(SPEC.cudnn, version="7.2"))
    assert fake_host.apply_changes(MAC, spec) == ["install cuDNN 7.2", SMOKE_TEST]
    assert Path(CUDA_PATH, "lib/libcudnn.dylib").read_text() == "7.2.1"


@pytest.mark.usefixtures("mac")
def test_mac_reports_all_missing_prerequisites_at_once(fake_host):
    os.remove(SPEC.xcode.installer_path)
    os.remove(BUILD.input_paths[0])
    with pytest.raises(HostError, match=r"^\S+xip is missing.*\n.*accept_licenses.*\n\S+samples\.tgz is missing.*$"):
        fake_host.plan_changes(MAC, replace(SPEC, accepts_licenses=False))


@pytest.mark.parametrize(
    ("files", "expected_message"),
    [
        (build_xcode_files(XCODE_PATH, "10.1"), f"{XCODE_PATH} is not Xcode 9.2: its version is 10.1"),
        (build_cudnn_files(CUDA_PATH, "7.0.5"), "has cuDNN 7.0.5, which gpufleet did not install"),
    ],
)
@pytest.mark.usefixtures("mac")
def test_mac_rejects_unmanaged_component_of_other_version(fake_host, files, expected_message):
    fake_host.write_files(files)
    with pytest.raises(HostError, match=expected_message):
        fake_host.plan_changes(MAC, SPEC)


@pytest.mark.parametrize(
    ("attribute", "expected_message", "destination"),
    [
        ("xcode_archive_version", "xip is not Xcode 9.2", XCODE_PATH),
        ("cudnn_archive_version", "tgz does not contain cuDNN 7.1", f"{CUDA_PATH}/include/cudnn.h"),
    ],
)
def test_mac_does_not_install_archive_of_other_version(fake_host, mac, attribute, expected_message, destination):
    setattr(mac, attribute, "8.0.0")
    with pytest.raises(HostError, match=expected_message):
        fake_host.apply_changes(MAC, SPEC)
    assert not os.path.exists(destination)


@pytest.mark.usefixtures("mac")
def test_mac_verifies_result_of_cuda_installer(fake_host):
    fake_host.add_command(".*/CUDAMacOSXInstaller")
    with pytest.raises(HostError, match=f"did not install {CUDA_PATH}"):
        fake_host.apply_changes(MAC, SPEC)


def test_mac_detaches_image_and_repeats_interrupted_installer(fake_host, system, mac):
    def install_and_fail(argv):
        mac.install_cuda(argv)
        raise CommandError("Killed: 9\n", 137)

    system.add_handler(".*/CUDAMacOSXInstaller", install_and_fail)
    with pytest.raises(HostError, match="Killed"):
        fake_host.apply_changes(MAC, SPEC)
    assert fake_host.commands[-1].startswith("hdiutil detach")
    assert fake_host.plan_changes(MAC, SPEC) == ["install CUDA 9.2", "install cuDNN 7.1", "build samples"]
