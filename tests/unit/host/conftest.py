from pathlib import PurePosixPath

import pytest
from pyfakefs.fake_filesystem_unittest import Patcher

from tests.unit.host.fake_host import FakeHost

_PURE_PATH = PurePosixPath.__base__  # pyfakefs replaces the imported name


def _compare_paths(path, other):
    """pyfakefs gives its paths a parser of their own, so they would differ from module-level constants."""
    return str(path) == str(other) if _PURE_PATH in type(other).__mro__ else NotImplemented


@pytest.fixture
def fake_host(monkeypatch):
    """A FakeHost with an empty file system, in place of this machine."""
    with Patcher() as patcher:
        monkeypatch.setattr(_PURE_PATH, "__eq__", _compare_paths)
        yield FakeHost(patcher.fs, monkeypatch)
        monkeypatch.undo()  # also the test's own patches, while the modules that they patched are still the fake ones
