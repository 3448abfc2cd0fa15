"""This fixture provides the site that all fault injection tests share."""

import pytest

from tests.molecule._shared.fault_injection import USER_FILE_PATH, FaultInjectionSite


@pytest.fixture(scope="session")
def site(fleet):
    site = FaultInjectionSite(fleet)
    site.run_as_user(f"mkdir -p Projects; echo years of work > {USER_FILE_PATH}")
    return site
