"""apt components are added to the distribution's existing archive."""

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._resources.packages import apt_sources

ARCHIVE_URL = "http://mirror.example.org/debian"


@pytest.mark.parametrize(
    ("parse_sources", "text"),
    [
        (
            apt_sources.parse_one_line_sources,
            f"# deb {ARCHIVE_URL} trixie non-free\ndeb [signed-by=/k.gpg] {ARCHIVE_URL} trixie main contrib",
        ),
        (
            apt_sources.parse_deb822_sources,
            f"Types: deb\n#\nURIs: {ARCHIVE_URL}\nSuites: trixie other\nComponents: main contrib\nSigned-By: /k.gpg\n"
            f"\nTypes: deb\nURIs: {ARCHIVE_URL}\nSuites: trixie\nComponents: non-free\nEnabled: no\n",
        ),
    ],
    ids=["one-line", "deb822"],
)
def test_render_missing_components_reuses_url_and_signing_key(parse_sources, text):
    sources = list(parse_sources(text))
    rendered = apt_sources.render_missing_components(sources, ["contrib", "non-free"], {(ARCHIVE_URL, "trixie")})
    assert rendered.splitlines()[1:] == [
        "Types: deb",
        f"URIs: {ARCHIVE_URL}",
        "Suites: trixie",
        "Components: non-free",
        "signed-by: /k.gpg",
    ]
