import pytest

from tests.unit.host.resources.fake_system import open_fake_system
from tests.unit.host.resources.gpu.fake_nvidia_smi import FakeNvidiaSmi


@pytest.fixture
def system(fake_host):
    with open_fake_system(fake_host) as fake_system:
        yield fake_system


@pytest.fixture
def nvidia_smi(system):
    return FakeNvidiaSmi(system)
