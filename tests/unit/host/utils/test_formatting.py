"""Lists in messages, and dotted versions."""

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._utils.formatting import format_truncated_list
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.versions import (
    get_major_minor,
    matches_version_prefix,
)


@pytest.mark.parametrize(("items", "expected"), [("", ""), ("abc", "a, b, c"), ("abcde", "a, b, c and 2 more")])
def test_format_truncated_list_counts_omitted_items(items, expected):
    assert format_truncated_list(list(items)) == expected


@pytest.mark.parametrize(("version", "expected"), [("12.4", True), ("12.4.1", True), ("12.40", False), ("12", False)])
def test_matches_version_prefix_compares_whole_components(version, expected):
    assert matches_version_prefix(version, "12.4") is expected


@pytest.mark.parametrize(("version", "expected"), [("3.12.4", "3.12"), ("3.12", "3.12"), ("3", "3")])
def test_get_major_minor_drops_later_components(version, expected):
    assert get_major_minor(version) == expected
