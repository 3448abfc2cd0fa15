"""Parses apt's sources, and enables components of the distribution's archives with their existing URLs and keys."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..._utils import filesystem
from ..._utils.errors import HostError

SOURCE_PARTS_DIRECTORY = Path("/etc/apt/sources.list.d")
COMPONENTS_FILE = SOURCE_PARTS_DIRECTORY / "gpufleet.sources"
_ONE_LINE_ENTRY_PATTERN = re.compile(r"(?m)^\s*deb\s+(?:\[([^\]]*)\]\s*)?(\S+)[ \t]+(\S+)([^#\n]*)")
_DEB822_OPTION_NAMES = {"arch": "architectures", "lang": "languages", "target": "targets"}
_DEB822_OPERATOR_SUFFIXES = {"+": "-add", "-": "-remove", "": ""}
_FALSE_VALUES = ("no", "false", "without", "off", "disable", "0")


@dataclass(frozen=True)
class AptSource:
    """One enabled binary source, with one URL and one suite."""

    url: str
    suite: str
    components: frozenset[str]
    options: tuple[tuple[str, str], ...]  # apt rejects two entries for one archive whose options differ


def enable_components(path: Path, components: Sequence[str], archives: Iterable[tuple[str, str]]) -> bool:
    """Add those of `components` that the (URL, suite) pairs in `archives` lack to the sources file at `path`.

    Return whether the file changed, so that the package lists are out of date.
    """
    current_text = filesystem.read_regular_file(path)
    previous_components = {name for source in parse_deb822_sources(current_text) for name in source.components}
    desired_components = sorted({*components, *previous_components})
    desired_text = render_missing_components(list(iter_unmanaged_sources()), desired_components, set(archives))
    if desired_text == current_text:
        return False
    filesystem.write_file(path, desired_text, 0o600 if "@" in desired_text else 0o644)  # a URL may contain a password
    return True


def render_missing_components(
    sources: Sequence[AptSource], components: Sequence[str], archives: set[tuple[str, str]]
) -> str:
    """Return deb822 stanzas for the `components` that `sources` do not enable in each of `archives`, or ""."""
    if not archives:
        raise HostError(f"apt lists no archive of the distribution. Add one to {SOURCE_PARTS_DIRECTORY}.")
    stanzas = []
    for archive in sorted(archives):
        entries = [source for source in sources if (source.url.rstrip("/"), source.suite) == archive]
        missing_components = [name for name in components if not any(name in entry.components for entry in entries)]
        if entries and missing_components:
            fields = [("Types", "deb"), ("URIs", entries[0].url), ("Suites", entries[0].suite)]
            fields += [("Components", " ".join(missing_components)), *entries[0].options]
            stanzas.append("".join(f"{name}: {value}\n" for name, value in fields))
    return "\n".join(["# Written by gpufleet.", *stanzas]) if stanzas else ""


def parse_one_line_sources(text: str) -> Iterator[AptSource]:
    """Yield the sources in `text`, which has the one-line format. Their options get their deb822 names."""
    for options_text, url, suite, components in _ONE_LINE_ENTRY_PATTERN.findall(text):
        options = tuple(
            (_DEB822_OPTION_NAMES.get(name, name) + _DEB822_OPERATOR_SUFFIXES[operator], value.replace(",", " "))
            for name, operator, value in re.findall(r"(\S+?)([+-]?)=(\S*)", options_text)
        )
        yield AptSource(url, suite, frozenset(components.split()), options)


def parse_deb822_sources(text: str) -> Iterator[AptSource]:
    """Yield one source for each URL and suite of each enabled stanza in `text`, which has the deb822 format."""
    for stanza in re.split(r"\n\s*\n", re.sub(r"(?m)^#.*\n", "", text)):
        fields = {name.lower(): value for name, value in re.findall(r"(?m)^([\w-]+):[ \t]*(.*(?:\n[ \t].*)*)", stanza)}
        types, urls, suites, components = (
            fields.pop(name, "").split() for name in ("types", "uris", "suites", "components")
        )
        if "deb" in types and fields.pop("enabled", "yes").strip().lower() not in _FALSE_VALUES:
            for url in urls:
                yield from (AptSource(url, suite, frozenset(components), tuple(fields.items())) for suite in suites)


def iter_unmanaged_sources() -> Iterator[AptSource]:
    """Yield the sources of this host that gpufleet did not write."""
    for path in (SOURCE_PARTS_DIRECTORY.with_suffix(""), *sorted(SOURCE_PARTS_DIRECTORY.glob("*.list"))):
        yield from parse_one_line_sources(filesystem.read_regular_file(path))
    for path in sorted(SOURCE_PARTS_DIRECTORY.glob("*.sources")):
        if not path.name.startswith("gpufleet"):
            yield from parse_deb822_sources(filesystem.read_regular_file(path))
