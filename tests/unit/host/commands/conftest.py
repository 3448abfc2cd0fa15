import pytest


@pytest.fixture(autouse=True)
def set_home(monkeypatch):
    """Set HOME before `fake_host` replaces os.environ, since pyfakefs's Path.home() reads the real environment."""
    monkeypatch.setenv("HOME", "/home/user1")
