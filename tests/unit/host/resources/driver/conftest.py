import pytest

from tests.unit.host.resources.driver.fake_driver import FakeDriver
from tests.unit.host.resources.fake_system import open_fake_system
from tests.unit.host.resources.packages.fake_apt import FakeApt


@pytest.fixture
def system(fake_host):
    with open_fake_system(fake_host) as fake_system:
        yield fake_system


@pytest.fixture
def apt(system):
    return FakeApt(system)


@pytest.fixture
def driver(system, apt):
    return FakeDriver(system, apt)
