"""These tests use the generated SSH client configuration, with test hosts as the gateway and the login node."""

import os
import shlex
import socket
import subprocess
import urllib.request

import pytest
import yaml

from ansible_collections.gpufleet.stack.plugins.plugin_utils._features.guide import ssh_routes
from ansible_collections.gpufleet.stack.plugins.plugin_utils._planner.declaration_reader import read_declaration
from tests.harness import HostSpec, Lab, get_lab_skip_reason

pytestmark = pytest.mark.skipif(bool(get_lab_skip_reason()), reason=str(get_lab_skip_reason()))

HOSTS = ("gate", "front", "node1")
CREATE_ACCOUNT_COMMAND = (
    "useradd -m -s /bin/bash user1; install -D -o user1 /root/.ssh/authorized_keys ~user1/.ssh/authorized_keys"
)


@pytest.fixture(scope="module")
def lab():
    with Lab.create_temporary(f"access-{os.getpid()}", [HostSpec(name, "debian-13") for name in HOSTS]) as lab:
        for name in HOSTS:
            lab.run_script(name, CREATE_ACCOUNT_COMMAND).check_returncode()
        yield lab


@pytest.fixture(scope="module")
def ip_addresses(lab):
    return {
        name: host_variables["ansible_host"]
        for name, host_variables in yaml.safe_load(lab.inventory.read_text())["all"]["hosts"].items()
    }


@pytest.fixture(scope="module")
def local_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture(scope="module")
def start_client(lab, ip_addresses, local_port, tmp_path_factory):
    """Return a function that starts the SSH client `program` in a home where the generated setup script has run."""
    forward = {"name": "board", "port": 6006, "local_port": local_port}
    access_variables = {
        "name": "lab",
        "identity_file": str(lab.directory / "id_ed25519"),
        "gateways": [{"name": "hg", "address": ip_addresses["gate"]}],
        "logins": [{"name": "hf", "host": "front", "gpu_shell": "hi", "forwards": [forward]}],
        "nodes": [{"host": "node1"}],
    }
    access_config = read_declaration({"gpufleet_access": access_variables}, ".").access
    endpoints = {name: ssh_routes.SshEndpoint(ip_address) for name, ip_address in ip_addresses.items()}
    routes = ssh_routes.build_ssh_routes(
        access_config, {"all": HOSTS}, endpoints, gpu_shell='test -t 0 && echo "100% $(hostname)"'
    )

    home = tmp_path_factory.mktemp("home")
    (home / ".ssh").mkdir()
    user_config = (
        f"Host *\n  BatchMode yes\n  StrictHostKeyChecking accept-new\n  UserKnownHostsFile {home}/known_hosts\n"
    )
    (home / ".ssh/config").write_text(user_config)
    (home / "lab-ssh.sh").write_text(ssh_routes.render_ssh_client_files(access_config, routes)["lab-ssh.sh"])
    options = {"env": os.environ | {"HOME": str(home)}, "cwd": home, "text": True}
    subprocess.run(["sh", "lab-ssh.sh", "user1"], check=True, **options)

    def start_process(program, *arguments):
        # ssh locates its default configuration through the passwd entry, and ignores HOME.
        command = [program, "-F", home / ".ssh/config", *arguments]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options)

    return start_process


def read_output(process):
    text = process.communicate(timeout=120)[0]
    assert process.returncode == 0
    return text.strip()


@pytest.mark.parametrize(("name", "host", "jump_host"), [("hf", "front", "gate"), ("lab-node1", "node1", "front")])
def test_ssh_alias_connects_through_jump_host(start_client, ip_addresses, name, host, jump_host):
    stdout = read_output(start_client("ssh", name, "echo $USER $(hostname) ${SSH_CLIENT%% *}"))
    assert stdout == f"user1 {host} {ip_addresses[jump_host]}"


def test_scp_copies_through_gateway(start_client, lab):
    read_output(start_client("scp", "lab-ssh.sh", "hf:copy"))
    assert lab.run_script("front", "test -s ~user1/copy").returncode == 0


def test_gpu_shell_alias_runs_command_on_terminal(start_client):
    assert read_output(start_client("ssh", "hi")) == "100% front"


def test_port_forward_reaches_loopback_of_login_node(start_client, local_port):
    server_program = (
        "import http.server as web; server = web.HTTPServer(('127.0.0.1', 6006), web.SimpleHTTPRequestHandler); "
        "print('ready', flush=True); server.handle_request()"
    )
    with start_client("ssh", "hf-board", f"hostname >name; python3 -c {shlex.quote(server_program)}") as session:
        assert session.stdout.readline() == "ready\n"
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://127.0.0.1:{local_port}/name", timeout=120) as response:
            assert response.read() == b"front\n"
