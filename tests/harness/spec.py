"""This module defines and parses the specification of a test host."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from tests.harness.commands import HarnessError

CODENAMES = {"debian-12": "bookworm", "debian-13": "trixie"}
HOST_FLAGS = ("cloud_kernel", "live_driver", "nvswitch", "secure_boot", "shared", "shared_readonly")


def validate_name(name: str, kind: str) -> None:
    """Raise HarnessError unless `name` is safe as a directory name, cgroup name, hostname and socket path component."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,39}", name):
        raise HarnessError(f"Invalid {kind} name {name!r}: expected up to 40 characters from a-z, 0-9, - and _.")


@dataclass(frozen=True)
class HostSpec:
    """A HostSpec gives a test host's OS, inventory groups and fake hardware."""

    name: str
    os: str
    groups: tuple[str, ...] = ()
    gpus: tuple[str, ...] = ()  # PCI ids, such as 10de:1db4
    cloud_kernel: bool = False  # report the latest cloud kernel that apt has headers for
    live_driver: bool = False  # report the installed driver as loaded after each boot
    nvswitch: bool = False
    secure_boot: bool = False
    shared: bool = False  # mount the lab's shared directory at /shared
    shared_readonly: bool = False

    def __post_init__(self) -> None:
        validate_name(self.name, "host")
        if self.os not in CODENAMES:
            raise HarnessError(f"{self.name}: unknown OS {self.os!r}. Use {' or '.join(CODENAMES)}.")
        for gpu in self.gpus:
            if not re.fullmatch(r"[0-9a-f]{4}:[0-9a-f]{4}", gpu):
                raise HarnessError(f"{self.name}: {gpu!r} is not a PCI id such as 10de:1db4.")

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse `text` in the command line's format: NAME:OS[,group=GROUP]...[,gpu=PCI_ID]...[,FLAG]...."""
        name_and_os, *options = text.split(",")
        name, _, os = name_and_os.partition(":")
        list_options: dict[str, list[str]] = {"group": [], "gpu": []}
        for option in options:
            key, _, value = option.partition("=")
            if key in list_options and value:
                list_options[key].append(value)
            elif option not in HOST_FLAGS:
                raise HarnessError(f"{name}: unknown option {option!r}. Use group=, gpu=, {', '.join(HOST_FLAGS)}.")
        return cls(
            name,
            os,
            tuple(list_options["group"]),
            tuple(list_options["gpu"]),
            **{flag: flag in options for flag in HOST_FLAGS},
        )

    @classmethod
    def from_platform(cls, platform: Mapping[str, Any]) -> Self:
        """Convert `platform`, an entry of a Molecule scenario's `platforms`."""
        if unknown_keys := platform.keys() - {"name", "os", "groups", "gpus", *HOST_FLAGS}:
            raise HarnessError(f"{platform['name']}: unknown platform keys: {', '.join(sorted(unknown_keys))}.")
        return cls(
            platform["name"],
            platform.get("os", ""),
            tuple(platform.get("groups", ())),
            tuple(platform.get("gpus", ())),
            **{flag: platform.get(flag, False) for flag in HOST_FLAGS},
        )
