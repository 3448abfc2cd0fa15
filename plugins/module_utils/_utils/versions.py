"""Compares and shortens dotted version strings."""


def matches_version_prefix(version: str, prefix: str) -> bool:
    """Return whether `version` starts with the components of `prefix`: 12.4.1 matches 12.4, and 12.40 does not."""
    return f"{version}.".startswith(f"{prefix}.")


def get_major_minor(version: str) -> str:
    """Return the first two components of `version`, such as 3.12 for 3.12.4."""
    return ".".join(version.split(".")[:2])
