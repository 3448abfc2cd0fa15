"""Parses and compares dotted versions, such as those of drivers, toolkits and compute capabilities."""

import re
from functools import cache

from ...module_utils._utils import versions

_VERSION_PATTERN = re.compile(r"[rv]?(\d+(?:\.\d+)*)(?:\.[x*]|[-+~a-z].*)?", re.IGNORECASE)


class DottedVersion(tuple[int, ...]):
    """A version tuple that keeps its original text, such as 450.80.02. Create it with `parse_version`."""

    text: str

    def __str__(self) -> str:
        return self.text

    @property
    def major(self) -> int:
        """Return the first component."""
        return self[0]

    @property
    def series(self) -> DottedVersion:
        """Return the major.minor version."""
        return parse_version(versions.get_major_minor(self.text))

    def is_below(self, other: DottedVersion) -> bool:
        """Return whether this version is lower than `other`, comparing only the components that both have.

        A short version means a whole series, so 450 is not below 450.80.02.
        """
        return self[: len(other)] < other[: len(self)]

    def is_between(self, first: DottedVersion, last: DottedVersion) -> bool:
        """Return whether this version is in the inclusive range from `first` to `last`, as `is_below` compares."""
        return not (self.is_below(first) or last.is_below(self))

    def matches_prefix(self, other: DottedVersion) -> bool:
        """Return whether this version equals `other` in the components that both have."""
        return self.is_between(other, other)


@cache
def parse_version(text: str) -> DottedVersion:
    """Parse `text`, such as "12.4", "R580" or "550.163.01-2". Raise ValueError if it is not a version."""
    version_match = _VERSION_PATTERN.fullmatch(text.strip())
    if not version_match:
        raise ValueError(f"{text!r} is not a version")
    version = DottedVersion(map(int, version_match[1].split(".")))
    version.text = version_match[1]
    return version
