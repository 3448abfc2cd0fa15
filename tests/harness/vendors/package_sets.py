"""This module defines the packages of each fake repository."""

import itertools
from collections.abc import Iterable, Iterator

from tests.harness.vendors.package import (
    FAKE_DKMS_SCRIPT,
    FAKE_MOKUTIL_SCRIPT,
    FakePackage,
    build_dkms_contents,
    build_executable_contents,
    build_kernel_header_contents,
    build_precompiled_module_contents,
    build_service_contents,
)

DRIVER_RELEASES = ("570.172.08", "580.82.07", "580.95.05", "590.48.01")
RPM_KERNEL = "6.1.0-1.lab"  # the kernel release that hosts with dnf report
_MODULE_TYPE_SUFFIXES = {"open": "-open", "proprietary": ""}
_FABRIC_MANAGER_CONTENTS = build_service_contents("nvidia-fabricmanager")


def _get_branch(release: str) -> int:
    return int(release[:3])


def iter_dkms_and_header_debs(kernels: Iterable[str]) -> Iterator[FakePackage]:
    """Yield DKMS and the headers for `kernels`, with versions above Debian's, so that no compiler is installed."""
    yield FakePackage("dkms", "9:1-1", ["kmod"], files={"/usr/sbin/dkms": FAKE_DKMS_SCRIPT})
    yield from (
        FakePackage(f"linux-headers-{kernel}", "9:1-1", **build_kernel_header_contents(kernel)) for kernel in kernels
    )


def iter_dcgm_packages() -> Iterator[FakePackage]:
    """Yield the packages of DCGM and its exporter."""
    yield FakePackage("datacenter-gpu-manager-4-core", "1:4.4.1-1", **build_service_contents("nvidia-dcgm"))
    for name in (f"datacenter-gpu-manager-4{part}-cuda{major}" for major in (12, 13) for part in ("", "-proprietary")):
        yield FakePackage(name, "1:4.4.1-1", ["datacenter-gpu-manager-4-core"])
    yield FakePackage("datacenter-gpu-manager-exporter", "4.6.0-1", **build_service_contents("nvidia-dcgm-exporter"))


def iter_container_toolkit_packages() -> Iterator[FakePackage]:
    """Yield the packages of the NVIDIA Container Toolkit."""
    yield FakePackage("libnvidia-container1", "1.20.0-1")
    contents = build_executable_contents("nvidia-container-runtime-hook", "nvidia-container-runtime")
    yield FakePackage("nvidia-container-toolkit", "1.20.0-1", ["libnvidia-container1 = 1.20.0-1"], **contents)


def _build_fabric_manager_deb(release: str, version: str) -> FakePackage:
    name = "nvidia-fabricmanager" + (f"-{_get_branch(release)}" if _get_branch(release) < 580 else "")
    return FakePackage(
        name, version, conflicts=["nvidia-fabric"], provides=["nvidia-fabric"], **_FABRIC_MANAGER_CONTENTS
    )


def iter_nvidia_debian_packages(releases: Iterable[str]) -> Iterator[FakePackage]:
    """Yield NVIDIA's Debian packages for each driver release in `releases`."""
    for release in releases:
        version = f"{release}-1"
        for name in ("libcuda1", "nvidia-modprobe", "nvidia-persistenced", "firmware-nvidia-gsp"):
            yield FakePackage(name, version)
        yield FakePackage("nvidia-driver-cuda", version, [f"libcuda1 = {version}"])
        names = {"open": "nvidia-kernel-open-dkms", "proprietary": "nvidia-kernel-dkms"}
        for module_type, name in names.items():
            dependencies, conflicts = ["dkms", f"firmware-nvidia-gsp = {version}"], set(names.values()) - {name}
            yield FakePackage(
                name, version, dependencies, sorted(conflicts), **build_dkms_contents(release, module_type)
            )
        yield _build_fabric_manager_deb(release, version)


def _iter_ubuntu_driver_packages(release: str, version: str, series: str, metapackage: str) -> Iterator[FakePackage]:
    """Yield the Ubuntu packages of driver `release`.

    `series` is the suffix of their names, such as -570 or -580-server. Packages of different series conflict.
    """

    def build_exclusive_package(
        name: str, name_suffix: str, dependencies: Iterable[str] = (), **contents
    ) -> FakePackage:
        pinned_dependencies = [
            dependency if dependency == "dkms" else f"{dependency} = {version}" for dependency in dependencies
        ]
        return FakePackage(
            f"{name}{name_suffix}", version, pinned_dependencies, [f"{name}-any"], [f"{name}-any"], **contents
        )

    for name in ("libnvidia-compute", "nvidia-kernel-common"):
        yield build_exclusive_package(name, series)
    yield build_exclusive_package("nvidia-utils", series, [f"libnvidia-compute{series}"])
    for module_type, suffix in _MODULE_TYPE_SUFFIXES.items():
        name_suffix = series + suffix
        yield build_exclusive_package(
            "nvidia-dkms",
            name_suffix,
            ["dkms", f"nvidia-kernel-common{series}"],
            **build_dkms_contents(release, module_type),
        )
        yield build_exclusive_package(
            "nvidia-headless-no-dkms", name_suffix, [f"libnvidia-compute{series}", f"nvidia-kernel-common{series}"]
        )
        yield build_exclusive_package(
            metapackage, name_suffix, [f"nvidia-dkms{name_suffix}", f"nvidia-headless-no-dkms{name_suffix}"]
        )


def iter_nvidia_ubuntu_packages() -> Iterator[FakePackage]:
    """Yield NVIDIA's Ubuntu packages for each of DRIVER_RELEASES."""
    for release in DRIVER_RELEASES:
        version = f"{release}-0ubuntu1"
        yield from _iter_ubuntu_driver_packages(
            release, version, f"-{release[:3]}" * (_get_branch(release) < 590), "nvidia-driver"
        )
        yield from (FakePackage(name, version) for name in ("nvidia-modprobe", "nvidia-persistenced"))
        yield _build_fabric_manager_deb(release, f"{release}-1")


def iter_canonical_packages(kernels: Iterable[str]) -> Iterator[FakePackage]:
    """Yield Canonical's driver packages, with precompiled modules for `kernels`."""
    yield FakePackage("mokutil", "0.6.0-2", files={"/usr/bin/mokutil": FAKE_MOKUTIL_SCRIPT})
    yield FakePackage("nvidia-modprobe", "525.78.01-0ubuntu1")
    for release in ("570.172.08", "580.95.05"):
        version, series = f"{release}-0ubuntu0.24.04.1", f"-{release[:3]}-server"
        yield from _iter_ubuntu_driver_packages(release, version, series, "nvidia-headless")
        yield FakePackage(f"nvidia-fabricmanager-{release[:3]}", version, **_FABRIC_MANAGER_CONTENTS)
        for kernel, (module_type, suffix) in itertools.product(kernels, _MODULE_TYPE_SUFFIXES.items()):
            dependencies, contents = (
                ["kmod", f"nvidia-kernel-common{series} = {version}"],
                build_precompiled_module_contents(release, module_type, kernel),
            )
            yield FakePackage(f"linux-modules-nvidia{series}{suffix}-{kernel}", "6.8.0-85.85", dependencies, **contents)
    # An end-of-life branch consists of transitional packages that depend on its successor.
    for name in ("nvidia-dkms", "nvidia-headless", "nvidia-utils"):
        yield FakePackage(f"{name}-550-server", "550.163.01-0ubuntu0.24.04.2", [f"{name}-570-server"])


def _iter_user_space_rpms(release: str, revision: str) -> Iterator[FakePackage]:
    version, upstream_version = f"3:{release}-{revision}", f"3:{release}"
    for name in ("nvidia-driver-cuda-libs", "nvidia-modprobe", "nvidia-persistenced"):
        yield FakePackage(name, version)
    yield FakePackage("nvidia-kmod-common", version, [f"nvidia-kmod = {upstream_version}"])
    for name in ("nvidia-driver", "nvidia-driver-cuda"):
        yield FakePackage(
            name, version, [f"nvidia-driver-cuda-libs = {version}", f"nvidia-kmod-common = {upstream_version}"]
        )
    fabric_manager_name = "nvidia-fabric-manager" if _get_branch(release) < 580 else "nvidia-fabricmanager"
    yield FakePackage(fabric_manager_name, f"{release}-{revision}", **_FABRIC_MANAGER_CONTENTS)


def iter_nvidia_rpms(releases: Iterable[str], revision: str) -> Iterator[FakePackage]:
    """Yield NVIDIA's RPMs for each driver release in `releases`, with the RPM release `revision`."""
    names = {"open": "kmod-nvidia-open-dkms", "proprietary": "kmod-nvidia-latest-dkms"}
    for release in releases:
        yield from _iter_user_space_rpms(release, revision)
        for module_type, name in names.items():
            yield FakePackage(
                name,
                f"3:{release}-{revision}",
                ["dkms", f"nvidia-kmod-common = 3:{release}"],
                sorted(set(names.values()) - {name}),
                [f"nvidia-kmod = 3:{release}"],
                **build_dkms_contents(release, module_type),
            )


def iter_signed_driver_rpms(kernel: str, metapackage: str, module_package: str) -> Iterator[FakePackage]:
    """Yield AlmaLinux's or Red Hat's driver RPMs, with a module that is precompiled for `kernel`."""
    release = "580.95.05"
    version = f"3:{release}-2"
    yield from _iter_user_space_rpms(release, "2")
    yield FakePackage(
        module_package,
        version,
        provides=[f"nvidia-kmod = 3:{release}"],
        **build_precompiled_module_contents(release, "open", kernel),
    )
    yield FakePackage(metapackage, version, [f"nvidia-kmod = 3:{release}", f"nvidia-driver-cuda = {version}"])


def iter_epel_packages() -> Iterator[FakePackage]:
    """Yield EPEL's DKMS package."""
    yield FakePackage("dkms", "3.2.2-1", files={"/usr/sbin/dkms": FAKE_DKMS_SCRIPT})


def iter_docker_packages() -> Iterator[FakePackage]:
    """Yield the Docker CE packages."""
    component_names = ("docker-ce-cli", "containerd.io", "docker-buildx-plugin", "docker-compose-plugin")
    yield from (FakePackage(name, "1.0.0-1") for name in component_names)
    files = build_service_contents("docker")["files"] | build_executable_contents("dockerd")["files"]
    yield FakePackage("docker-ce", "3:28.5.1-1", component_names[:2], files=files)


def iter_base_rpms(kernel: str, repository_entries: dict[str, bytes]) -> Iterator[FakePackage]:
    """Yield the base RPMs for `kernel`. `repository_entries` maps each release package to its .repo file's contents."""
    yield FakePackage("bash", "4.4.20-1", provides=["/bin/sh"])
    yield FakePackage("python3-dnf-plugin-versionlock", "4.3.0-1")
    yield FakePackage(
        "kernel-devel", "6.1.0-1", provides=[f"kernel-devel-uname-r = {kernel}"], **build_kernel_header_contents(kernel)
    )
    yield FakePackage("kernel-modules-extra", kernel)
    for name, entry in repository_entries.items():
        yield FakePackage(name, "1-1", files={f"/etc/yum.repos.d/{name}.repo": entry})
