"""These fixtures give each test its own inventory and SSH keys."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.harness import Lab, ssh
from tests.molecule._shared.checkout import InventoryCheckout


@dataclass(frozen=True)
class SshKey:
    lab: Lab
    path: Path
    public_key: str

    def can_log_in(self, user, host="server1"):
        """Return whether `user` can log in to `host` with this key. The lab's own key is not offered."""
        config = self.path.with_suffix(".conf")
        config.write_text(
            self.lab.ssh_config.read_text().replace(str(self.lab.directory / "id_ed25519"), str(self.path))
        )
        command = ["ssh", "-F", config, "-oControlPath=none", f"{user}@{host}", "true"]
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False).returncode == 0


@pytest.fixture
def keys(lab, tmp_path):
    paths = [tmp_path / f"key{index}" for index in range(3)]
    return [SshKey(lab, path, ssh.generate_ssh_key(path)) for path in paths]


@pytest.fixture
def checkout(lab, tmp_path):
    return InventoryCheckout(lab, tmp_path / "site")


@pytest.fixture
def run_as_root(fleet):
    return lambda script, host="server1": fleet.run_as_root(host, script)


@pytest.fixture
def configure_sshd(run_as_root):
    """Return a function that installs `text` as an sshd drop-in file on server1 until the test ends."""
    path = "/etc/ssh/sshd_config.d/10-test.conf"
    yield lambda text: run_as_root(f"cat > {path} <<'END'\n{text}\nEND\nsystemctl reload ssh")
    run_as_root(f"rm -f {path}; systemctl reload ssh")
