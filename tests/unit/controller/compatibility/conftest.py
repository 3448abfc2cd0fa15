"""Provides the fixtures of the compatibility tests."""

from datetime import date

import pytest

from ansible_collections.gpufleet.stack.plugins.plugin_utils._compatibility import load_tables


@pytest.fixture(scope="session")
def tables():
    return load_tables()


@pytest.fixture(scope="session")
def today():
    """Return a fixed date, since the findings change when a driver branch reaches its end of life."""
    return date(2027, 1, 2)
