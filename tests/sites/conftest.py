"""This fixture starts the test hosts of an example site."""

import contextlib

import pytest

from tests.harness import Lab, get_lab_skip_reason
from tests.sites.example_site import CLIENT_HOST, ExampleSiteFixture


@pytest.fixture
def start_site(tmp_path, request):
    """Return a function that boots `hosts` and the user's client host, and returns an ExampleSiteFixture."""
    if reason := get_lab_skip_reason():
        pytest.skip(reason)
    with contextlib.ExitStack() as stack:

        def start_lab(hosts, hosts_by_address):
            name = request.module.__name__.rpartition("test_")[2]
            return ExampleSiteFixture(
                stack.enter_context(Lab.create_temporary(f"site-{name}", [*hosts, CLIENT_HOST])),
                tmp_path,
                hosts_by_address,
            )

        yield start_lab
