"""Lists the packages that dpkg and rpm have installed. It does not need root."""

from __future__ import annotations

from .._utils import process

_QUERY_COMMANDS = {
    "apt": ("dpkg-query", "--show", "--showformat", r"${Package} ${Version} ${db:Status-Status}\n"),
    "dnf": ("rpm", "--query", "--all", "--nodigest", "--nosignature", "--queryformat", r"%{NAME} %{EVR} installed\n"),
}


def get_package_states(package_manager: str) -> dict[str, tuple[str, str]]:
    """Return the version and state of each package that `package_manager` ("apt" or "dnf") has at least unpacked."""
    try:
        output = process.capture_output(_QUERY_COMMANDS[package_manager]).stdout
    except FileNotFoundError:
        return {}
    rows = (line.split(" ") for line in output.splitlines())
    return {name: (version, state) for name, version, state in rows if state not in ("not-installed", "config-files")}


def get_package_versions(package_manager: str) -> dict[str, str]:
    """Return the version of each package of `package_manager`, including partly installed ones."""
    return {name: version for name, (version, _) in get_package_states(package_manager).items()}


def get_configured_package_versions(package_manager: str) -> dict[str, str]:
    """Return the version of each fully configured package of `package_manager`. An interrupted run leaves others."""
    return {
        name: version for name, (version, state) in get_package_states(package_manager).items() if state == "installed"
    }
