"""Classifies the NVIDIA driver's packages by name and version, for every vendor's naming scheme."""

from __future__ import annotations

import re
from collections.abc import Mapping

_SIGNED_MODULE_PATTERN = r"linux-(modules|objects|signatures)-nvidia-\d{3}-"
_DRIVER_PACKAGE_PATTERN = re.compile(
    r"(?!.*(container|docker|nvidia-release|nvidia-cuda-(toolkit|dev|gdb)|-pinning-))"
    r"((lib|kmod-|firmware-|xserver-xorg-video-|xorg-x11-|lib(egl|gles|glx|gl1)-)?nvidia"
    rf"|{_SIGNED_MODULE_PATTERN}|libcuda(debugger)?1$|libnv(cuvid|optix|sdm)|cuda-drivers)"
)
_RELEASE_PATTERN = re.compile(r"(?:\d+:)?(\d{3}\.\d+(?:\.\d+)?)(?![\d.])")
_KERNEL_MODULE_PATTERN = re.compile(r"dkms|kmod")
_PROPRIETARY_PATTERN = re.compile(
    r".*dkms.*|cuda-drivers.*|nvidia-kernel-support|nvidia-(headless|kernel-source)(-\d{3})?(-server)?"
    r"|nvidia-driver-\d{3}(-server)?"
)


def is_driver_package(name: str) -> bool:
    """Return whether the package `name` is part of the NVIDIA driver."""
    return bool(_DRIVER_PACKAGE_PATTERN.match(name))


def parse_driver_release(version: str) -> str:
    """Return the driver release in the package `version`, such as 580.95.05 in 3:580.95.05-1.el9, or else ""."""
    release_match = _RELEASE_PATTERN.match(version)
    return release_match[1] if release_match else ""


def get_driver_branch(release: str) -> str:
    """Return the branch of `release`, such as 580 for 580.95.05."""
    return release.partition(".")[0]


def select_driver_packages(packages: Mapping[str, str]) -> dict[str, str]:
    """Return the release of each of `packages` (name to version) that is versioned with the driver."""
    return {
        name: parse_driver_release(version)
        for name, version in packages.items()
        if is_driver_package(name) and parse_driver_release(version)
    }


def has_kernel_modules(name: str) -> bool:
    """Return whether the package `name` contains the driver's kernel modules or their DKMS sources."""
    return is_driver_package(name) and bool(_KERNEL_MODULE_PATTERN.search(name))


def get_kernel_module_type(name: str) -> str:
    """Return "open" or "proprietary" if the package `name` contains or requires such modules, and otherwise ""."""
    if "-open" in name and not re.search(r"open(cl|gl|jdk|ssl)", name):
        return "open"
    return "proprietary" if _PROPRIETARY_PATTERN.fullmatch(name) else ""


def is_independently_versioned(name: str) -> bool:
    """Return whether Debian builds the package `name` separately, so that one version serves several releases."""
    return name in ("nvidia-modprobe", "nvidia-persistenced", "nvidia-settings", "nvidia-xconfig")


def is_signed_module_package(name: str) -> bool:
    """Return whether the package `name` has Canonical's prebuilt modules, which are versioned like their kernel."""
    return bool(re.match(_SIGNED_MODULE_PATTERN, name))
