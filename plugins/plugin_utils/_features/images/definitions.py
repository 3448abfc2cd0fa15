"""Parses Apptainer definition files for the registry images that they bootstrap from."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import TypeAdapter, ValidationError

from ..._config import scalars

# Matches the header of a stage that bootstraps from a registry: from its first line up to its first section.
_DOCKER_HEADER_PATTERN = re.compile(r"(?im)^bootstrap:[ \t]*docker[ \t]*(?:#.*)?\n(?:(?![ \t]*%|bootstrap:).*\n)*")
_FROM_LINE_PATTERN = re.compile(r"(?im)^[ \t]*from:[ \t]*([^#\n]*).*\n")
_IMAGE_REFERENCE_ADAPTER: TypeAdapter[str] = TypeAdapter(scalars.ImageReference)


@dataclass(frozen=True)
class ApptainerDefinition:
    """Holds the text of a definition file."""

    text: str

    @classmethod
    def from_file(cls, path: str) -> Self:
        """Read the definition at `path`. Raise ValueError if it is not UTF-8."""
        try:
            return cls(Path(path).read_text(encoding="utf-8-sig").rstrip("\n") + "\n")
        except UnicodeDecodeError as error:
            raise ValueError(f"{path} is not UTF-8 text. Save it as UTF-8, or give a SIF under file.") from error

    @property
    def base_images(self) -> list[str]:
        """Return the image reference of each stage that bootstraps from a registry."""
        return [_parse_base_image(header) for header in _DOCKER_HEADER_PATTERN.findall(self.text)]

    def replace_base_images(self, get_sif_path: Callable[[int], str]) -> str:
        """Return the text with each base image replaced by the local SIF `get_sif_path(index)`."""
        indexes = iter(range(len(self.base_images)))

        def format_local_header(header: re.Match[str]) -> str:
            other_lines = _FROM_LINE_PATTERN.sub("", header[0].partition("\n")[2])
            return f"Bootstrap: localimage\nFrom: {get_sif_path(next(indexes))}\n{other_lines}"

        return _DOCKER_HEADER_PATTERN.sub(format_local_header, self.text)


def validate_definition_file(path: str) -> str:
    """Return `path`. Raise ValueError unless it is a definition file whose base images can be locked."""
    definition = ApptainerDefinition.from_file(path)
    if not re.search(r"(?im)^bootstrap:", definition.text):
        raise ValueError(f"{path} is not a definition file: no line starts with Bootstrap:.")
    for header in _DOCKER_HEADER_PATTERN.findall(definition.text):
        _parse_base_image(header)
    return path


def _parse_base_image(header: str) -> str:
    message = "Its base cannot be locked. Name it in full, like From: nvcr.io/nvidia/pytorch:25.02-py3."
    if not (match := _FROM_LINE_PATTERN.search(header)) or re.search(r"(?im)^[ \t]*(registry|namespace):", header):
        raise ValueError(message)
    try:
        return _IMAGE_REFERENCE_ADAPTER.validate_python(match[1])
    except ValidationError as error:
        raise ValueError(message) from error
