"""Tests the parsing of apt's sources, and the components that gpufleet adds to them."""

import stat

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._resources.packages import apt_sources
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.packages.apt import Apt
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.packages.apt_sources import COMPONENTS_FILE
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.packages.transactions import (
    PackageRepository,
    RepositoryConfig,
)
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import HostError


@pytest.mark.parametrize(
    ("line", "is_listed"),
    [
        ("deb [signed-by=/k.gpg] https://example.org/stable/deb/$(ARCH) /\ndeb http://example.org/other x main", True),
        ("deb http://example.org/stable/deb/amd64/ ./", True),
        ("deb https://example.org/stable deb/amd64/", True),
        ("#deb https://example.org/stable/deb/amd64 /", False),
        ("deb https://example.org/experimental/deb/amd64 /", False),
    ],
)
def test_list_managed_repositories_omits_repository_listed_in_any_syntax(fake_host, line, is_listed):
    fake_host.write_files({"/etc/apt/sources.list": line})
    repository = PackageRepository("container_toolkit", "https://example.org/stable/deb/amd64", "")
    manager = Apt(fake_host.context, RepositoryConfig(repositories=(repository,)))
    assert manager.list_managed_repositories() == ([] if is_listed else [repository])


@pytest.mark.parametrize(
    ("value", "expected_count"), [("yes", 1), ("True", 1), ("no", 0), ("False", 0), ("off", 0), ("0", 0)]
)
def test_parse_deb822_sources_skips_disabled_stanza(value, expected_count):
    text = f"Types: deb\nURIs: http://example.org\nSuites: x\nComponents: main\nEnabled: {value}\n"
    assert len(list(apt_sources.parse_deb822_sources(text))) == expected_count


def test_parse_one_line_sources_converts_options_to_deb822_names():
    line = "deb [ arch+=i386,armhf lang=de signed-by=/k.gpg ] http://example.org x main"
    (source,) = apt_sources.parse_one_line_sources(line)
    assert dict(source.options) == {"architectures-add": "i386 armhf", "languages": "de", "signed-by": "/k.gpg"}


@pytest.mark.parametrize(
    ("url", "expected_mode"), [("http://example.org/debian", 0o644), ("http://user1:secret@example.org/debian", 0o600)]
)
def test_enable_components_accumulates_components_and_protects_passwords(fake_host, url, expected_mode):
    stanza = f"Types: deb\nURIs: {url}\nSuites: bookworm\nComponents: main\n"
    fake_host.write_files({"/etc/apt/sources.list.d/debian.sources": stanza})
    results = [
        apt_sources.enable_components(COMPONENTS_FILE, [component], [(url, "bookworm")])
        for component in ("main", "non-free", "contrib", "non-free")
    ]
    assert results == [False, True, True, False]
    assert COMPONENTS_FILE.read_text() == "# Written by gpufleet.\n" + stanza.replace("main", "contrib non-free")
    assert stat.S_IMODE(COMPONENTS_FILE.stat().st_mode) == expected_mode


def test_render_missing_components_fails_without_distribution_archive():
    with pytest.raises(HostError, match="no archive of the distribution"):
        apt_sources.render_missing_components([], ["contrib"], set())
