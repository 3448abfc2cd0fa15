"""Tests the users' SSH configuration as OpenSSH's client evaluates it. `ssh -G` opens no connection."""

import os
import shlex
import subprocess
from collections import defaultdict

import pytest

from ansible_collections.gpufleet.stack.plugins.plugin_utils._config.issues import DeclarationError
from ansible_collections.gpufleet.stack.plugins.plugin_utils._feature_api.contexts import HostClassContext
from ansible_collections.gpufleet.stack.plugins.plugin_utils._feature_api.fleet_context import FleetContext
from ansible_collections.gpufleet.stack.plugins.plugin_utils._feature_api.host_class import HostClass
from ansible_collections.gpufleet.stack.plugins.plugin_utils._features.guide import ssh_routes
from tests.unit.builders import TODAY, build_declaration

GROUPS = {"all": ["front1", "front2", "node1", "node2"], "gpu_nodes": ["node1", "node2"], "empty": []}
ENDPOINTS = {"front2": ssh_routes.SshEndpoint("10.0.0.2", 2200)}
TENSORBOARD = {"name": "tensorboard", "port": 6006, "local_port": 6060}
CLUSTER = {
    "name": "lab",
    "identity_file": "~/.ssh/lab key",
    "gateways": [{"name": "hg", "address": "gate.example.org", "port": 2222}],
    "logins": [{"name": "hf", "host": "front2", "gpu_shell": "hi", "x11": True, "forwards": [TENSORBOARD]}],
    "nodes": [{"group": "gpu_nodes"}],
}
USER_CONFIG = (
    "ServerAliveInterval 7\n\nHost personal\n  HostName personal.example.org\n\nHost *\n  User user2\n  Port 99"
)


def build_routes_by_name(access, **options):
    routes = ssh_routes.build_ssh_routes(build_declaration(access=access).access, GROUPS, ENDPOINTS, **options)
    return {route.name: route for route in routes}


class SshClient:
    """Runs the installer and `ssh -G` with `home` as the home directory."""

    def __init__(self, home):
        self.home, self.config_path = home, home / ".ssh/config"

    def write_config(self, text):
        self.config_path.parent.mkdir(exist_ok=True)
        self.config_path.write_bytes(text.encode())

    def run_installer(self, access, *arguments, gpu_shell="gpu-shell"):
        routes = list(build_routes_by_name(access, gpu_shell=gpu_shell).values())
        files = ssh_routes.render_ssh_client_files(build_declaration(access=access).access, routes)
        (script_path := self.home.parent / "install.sh").write_text(files[f"{access['name']}-ssh.sh"])
        return self._run_command("sh", script_path, *arguments)

    def get_settings(self, alias):
        """Return the effective settings for `alias`. An unset key has the value ""."""
        result = self._run_command("ssh", "-G", "-F", self.config_path, alias)
        assert result.returncode == 0, result.stderr
        settings = defaultdict(str)
        for line in result.stdout.splitlines():
            key, _, value = line.partition(" ")
            settings[key] = value
        return settings

    def read_files(self):
        """Return the content and modification time of each file in the home, by path."""
        return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in self.home.rglob("*") if path.is_file()}

    def _run_command(self, *command):
        environment = os.environ | {"HOME": str(self.home)}
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


@pytest.fixture
def client(tmp_path):
    (home := tmp_path / "user one").mkdir()
    return SshClient(home)


@pytest.mark.parametrize(
    ("alias", "expected"),
    [
        ("hg", {"hostname": "gate.example.org", "port": "2222", "proxyjump": "", "hostkeyalias": ""}),
        ("hf", {"hostname": "10.0.0.2", "port": "2200", "proxyjump": "hg", "forwardx11": "no", "localforward": ""}),
        ("hi", {"proxyjump": "hg", "requesttty": "force", "remotecommand": "exec bash -lc gpu-shell"}),
        ("hf-x11", {"hostname": "10.0.0.2", "forwardx11": "yes", "forwardx11trusted": "yes", "hostkeyalias": "hf"}),
        ("hf-tensorboard", {"localforward": "[localhost]:6060 [localhost]:6006", "exitonforwardfailure": "yes"}),
        ("lab-node2", {"hostname": "node2", "port": "22", "proxyjump": "hf", "hostkeyalias": "lab-node2"}),
    ],
)
def test_ssh_resolves_each_alias(client, alias, expected):
    client.write_config(USER_CONFIG)
    assert client.run_installer(CLUSTER, "user1").returncode == 0
    expected = expected | {"user": "user1", "identityfile": "~/.ssh/lab key", "serveraliveinterval": "7"}
    settings = client.get_settings(alias)
    assert {key: settings[key] for key in expected} == expected


@pytest.mark.parametrize("user_config", [USER_CONFIG, USER_CONFIG.replace("\n", "\r\n")], ids=["lf", "crlf"])
def test_installer_preserves_existing_entries(client, user_config):
    aliases = ("personal", "node1", "other.example.org")
    client.write_config(user_config)
    expected_settings = list(map(client.get_settings, aliases))
    client.run_installer(CLUSTER, "user1")
    assert list(map(client.get_settings, aliases)) == expected_settings
    assert client.config_path.read_bytes() == b"Include gpufleet/lab.conf\n" + user_config.encode()


def test_installer_is_idempotent_and_keeps_account_on_update(client):
    client.run_installer(CLUSTER, "user1")
    files = client.read_files()
    assert client.run_installer(CLUSTER, "user1").returncode == 0
    assert client.read_files() == files
    assert {path.stat().st_mode & 0o777 for path in files} == {0o600}
    client.run_installer(CLUSTER | {"gateways": [{"name": "hg", "address": "new.example.org"}]})
    settings = client.get_settings("hg")
    assert (settings["hostname"], settings["user"]) == ("new.example.org", "user1")


def test_installer_rejects_alias_in_use(client):
    client.write_config("Host hf\n  HostName elsewhere.example.org\n")
    files = client.read_files()
    result = client.run_installer(CLUSTER, "user1")
    assert (result.returncode, client.read_files()) == (1, files)
    assert "hf leads to elsewhere.example.org" in result.stderr


def test_installer_preserves_symlinked_config_and_restores_it_on_removal(client):
    client.config_path.parent.mkdir()
    (target := client.home / "dotfile").write_text(f"{USER_CONFIG}\n")
    client.config_path.symlink_to(target)
    client.run_installer(CLUSTER, "user1")
    assert target.read_text().startswith("Include")
    assert client.run_installer(CLUSTER, "--remove").returncode == 0
    assert target.read_text() == f"{USER_CONFIG}\n"
    assert list(client.config_path.parent.iterdir()) == [client.config_path]


def test_installer_supports_multiple_sites(client):
    client.run_installer(CLUSTER, "user1")
    client.run_installer({"name": "Cloud", "user": "ubuntu", "logins": [{"address": "2001:db8::1"}]})
    settings = client.get_settings("Cloud")
    assert (settings["hostname"], settings["user"]) == ("2001:db8::1", "ubuntu")
    assert client.get_settings("hf")["user"] == "user1"


def test_gpu_shell_command_is_escaped(client):
    command = "echo '100%' \"$USER\" # here"
    client.run_installer(CLUSTER, gpu_shell=command)
    assert shlex.split(client.get_settings("hi")["remotecommand"]) == ["exec", "bash", "-lc", command]


def test_installer_rejects_account_name_with_newline(client):
    assert client.run_installer(CLUSTER, "user1\nPort 1").returncode == 1
    assert not client.read_files()


def test_build_ssh_routes_uses_default_logins_if_none_is_declared():
    routes = build_routes_by_name({"gateways": [{"address": "gate.example.org"}]}, logins=["front1"])
    assert {name: route.via for name, route in routes.items()} == {"gpu-gateway": None, "gpu-front1": "gpu-gateway"}


def test_build_ssh_routes_skips_gateway_for_direct_login():
    login = {"host": "front2", "address": "login.example.org", "via": "direct"}
    route = build_routes_by_name(CLUSTER | {"logins": [login]})["lab-front2"]
    assert (route.address, route.port, route.via) == ("login.example.org", None, None)


@pytest.mark.parametrize(
    ("access", "expected_message"),
    [
        ({"nodes": [{"group": "gpu_node"}]}, "Did you mean gpu_nodes?"),
        ({"logins": [{"host": "front3"}]}, "no host front3"),
        (
            {"gateways": [{"name": "a", "address": "a", "via": "b"}, {"name": "b", "address": "b"}]},
            "not an earlier entry",
        ),
        ({"logins": [{"host": "node1"}], "nodes": [{"group": "gpu_nodes"}]}, "Two entries are called gpu-node1"),
    ],
)
def test_list_findings_reports_conflict_with_inventory(access, expected_message):
    host_class = HostClass(build_declaration(access=access), None, TODAY)
    [finding] = ssh_routes.list_findings(HostClassContext(host_class, {}, FleetContext(GROUPS, {}, {})))
    assert expected_message in str(finding)


@pytest.mark.parametrize(
    ("login", "expected_message"),
    [
        ({"address": "user1@gate.example.org"}, "keys of their own"),
        ({"address": "gate.example.org:2222"}, "keys of their own"),
        ({"address": "gate\nProxyCommand x"}, "not allowed"),
        ({"name": "*", "host": "front1"}, "not allowed"),
        ({"name": "a"}, "names no machine"),
        ({"group": "gpu_nodes", "address": "a"}, "mutually exclusive"),
    ],
)
def test_invalid_login_entry_is_rejected(login, expected_message):
    with pytest.raises(DeclarationError, match=expected_message):
        build_declaration(access={"logins": [login]})
