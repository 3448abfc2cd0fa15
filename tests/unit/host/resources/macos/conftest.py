import pytest

from tests.unit.host.resources.fake_system import open_fake_system


@pytest.fixture
def system(fake_host):
    with open_fake_system(fake_host) as fake_system:
        yield fake_system
