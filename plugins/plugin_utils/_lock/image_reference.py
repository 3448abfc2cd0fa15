"""Parses the reference of a container image."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class ParsedImageReference:
    """An image reference with Docker's defaults applied."""

    registry: str
    repository: str
    tag_or_digest: str

    @classmethod
    def parse(cls, text: str) -> ParsedImageReference:
        """Parse `text` as Docker does: the first path component is the registry if it has a dot or a port."""
        name, _, digest = text.partition("@")
        first_component, slash, remainder = name.partition("/")
        registry, path = (
            (first_component, remainder)
            if slash and re.search(r"[.:]|^localhost$", first_component)
            else ("docker.io", name)
        )
        repository, _, tag = path.partition(":")
        if registry == "docker.io" and "/" not in repository:
            repository = f"library/{repository}"
        return cls(registry, repository, digest or tag or "latest")
