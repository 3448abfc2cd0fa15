"""The `docker_daemon` resource type."""

import json
import os
from pathlib import Path

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._core.change import Change
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.docker import daemon
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.docker.daemon import (
    DOCKER_DAEMON,
    DockerDaemonSpec,
)
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.packages.resource import PackagesSpec
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import HostError
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.network import NetworkSettings
from tests.unit.host.fake_host import PREFIX
from tests.unit.host.resources.user_host import get_owner_and_mode

DAEMON_JSON = "/etc/docker/daemon.json"
RUNTIME = {"runtimes": {"nvidia": {"path": "nvidia-container-runtime"}}}
RESTART_COMMAND = "systemctl restart docker"
CERTIFICATE = "-----BEGIN CERTIFICATE-----\nMIIBexample\n-----END CERTIFICATE-----\n"


@pytest.fixture(autouse=True)
def unit(host):
    """Install a running fake Docker, and return the systemd properties of its unit."""
    properties = {
        "MainPID": "40",
        "LoadState": "loaded",
        "ActiveState": "active",
        "NeedDaemonReload": "no",
        "InvocationID": "a",
    }
    host.add_process(40, "dockerd", 0, argv=["/usr/bin/dockerd", "-H", "fd://"])
    host.add_command("systemctl")
    host.add_command("systemctl show", lambda *_: "".join(f"{key}={value}\n" for key, value in properties.items()))
    host.add_command("dockerd", "configuration OK\n")
    host.add_command("dockerd --help", "      --validate   Validate daemon configuration and exit\n")
    return properties


def read_daemon_json():
    return json.loads(Path(DAEMON_JSON).read_text())


def configure_daemon(host, settings, defaults=None, restore=True):
    """Apply `settings` and `defaults`, and return the resulting daemon.json."""
    host.apply_until_converged(DOCKER_DAEMON, DockerDaemonSpec(settings, defaults or {}, restore=restore))
    return read_daemon_json()


def start_container(host):
    host.docker_responses["/containers/json"] = [{"Id": "container"}]


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (DockerDaemonSpec(), []),
        (DockerDaemonSpec({"mtu": 1400}), []),
        (DockerDaemonSpec(defaults={"mtu": 1500}), []),
        (DockerDaemonSpec({"mtu": 1500}), ["configure the Docker daemon"]),
        (DockerDaemonSpec(defaults=RUNTIME), ["configure the Docker daemon"]),
    ],
)
def test_daemon_restarts_only_for_changed_settings(host, spec, expected):
    host.write_files({DAEMON_JSON: '{"mtu": 1400}'})
    assert host.apply_until_converged(DOCKER_DAEMON, spec) == expected
    assert host.commands.count(RESTART_COMMAND) == len(expected)


def test_settings_override_file_which_overrides_defaults(host):
    text = '\ufeff{"runtimes": {"nvidia": {"path": "/own"}},\r\n"debug": true, "mtu": 1400}'
    host.write_files({DAEMON_JSON: text})
    assert host.plan_changes(DOCKER_DAEMON, DockerDaemonSpec({}, RUNTIME, restore=True)) == []
    expected = {"runtimes": {"nvidia": {"path": "/own"}}, "debug": True, "mtu": 1}
    assert configure_daemon(host, {"mtu": 1}, RUNTIME) == expected


@pytest.mark.parametrize("text", ['{"debug": true,}', "[]"])
def test_malformed_daemon_json_is_rejected(host, text):
    host.write_files({DAEMON_JSON: text})
    with pytest.raises(HostError, match=r"/etc/docker/daemon\.json .*JSON.*run again"):
        configure_daemon(host, {"debug": True})


def test_undeclared_keys_are_restored(host):
    original = {"log-driver": "local", "debug": False, "dns": ["192.0.2.1"]}
    host.write_files({DAEMON_JSON: json.dumps(original)})
    configure_daemon(host, {"log-driver": "none", "debug": True, "dns": [], "log-opts": {"max-size": "1m"}})
    assert configure_daemon(host, {"log-driver": "journald"}) == original | {"log-driver": "journald"}
    assert configure_daemon(host, {}, restore=False)["log-driver"] == "journald"
    assert configure_daemon(host, {}) == original
    assert json.loads(Path(f"{DAEMON_JSON}.before-gpufleet").read_text()) == original


def test_key_changed_by_admin_is_preserved(host):
    configure_daemon(host, {"mtu": 1400, "debug": True})
    host.write_files({DAEMON_JSON: '{"mtu": 1300, "debug": true}'})
    assert configure_daemon(host, {}) == {"mtu": 1300}
    host.write_files({DAEMON_JSON: '{"mtu": 1400}'})
    assert configure_daemon(host, {}) == {"mtu": 1400}


def test_undeclared_key_falls_back_to_default(host):
    configure_daemon(host, {"runtimes": {"nvidia": {"path": "/own"}}}, RUNTIME)
    assert configure_daemon(host, {}, RUNTIME) == RUNTIME
    assert configure_daemon(host, {}) == {}


def test_keys_of_legacy_host_are_restored_from_backup(host):
    os.makedirs(f"{PREFIX}/state")
    host.write_files(
        {f"{DAEMON_JSON}.before-gpufleet": '{"mtu": 1300}', DAEMON_JSON: '{"mtu": 1400, "debug": true, "ipv6": true}'}
    )
    configure_daemon(host, {"mtu": 1400, "debug": True})
    assert configure_daemon(host, {}) == {"mtu": 1300, "ipv6": True}


def test_runtime_is_not_removed_while_containers_run(host):
    configure_daemon(host, RUNTIME)
    start_container(host)
    assert configure_daemon(host, {}) == RUNTIME
    assert "containers run" in host.context.notices[0]


@pytest.mark.parametrize("containers", [[{"Id": "container"}], None], ids=["running", "no response"])
@pytest.mark.parametrize(
    ("invocation_id", "expected"),
    [("a", "restart the Docker daemon"), ("b", "note that the Docker daemon has its new settings")],
)
def test_restart_is_deferred_while_containers_may_run(host, unit, containers, invocation_id, expected):
    host.docker_responses["/containers/json"] = containers
    assert configure_daemon(host, {"mtu": 1400}) == {"mtu": 1400}
    assert "systemctl reload docker" in host.commands
    assert RESTART_COMMAND not in host.commands
    host.docker_responses["/containers/json"], unit["InvocationID"] = [], invocation_id
    assert host.apply_until_converged(DOCKER_DAEMON, DockerDaemonSpec({"mtu": 1400})) == [expected]


def test_settings_that_cannot_be_validated_wait_for_containers(host):
    host.add_command("dockerd --help", "Usage:\tdockerd [OPTIONS]\n")
    start_container(host)
    assert host.plan_changes(DOCKER_DAEMON, DockerDaemonSpec({"mtu": 1400})) == []
    assert "containers run" in host.context.notices[0]


def test_invalid_settings_are_not_written(host):
    output = "the following directives don't match any configuration option: typo\n"
    host.add_command("dockerd -H fd:// --validate", stderr=output, status=1)
    with pytest.raises(HostError, match=r"Docker refuses the new settings.*\n.*option: typo"):
        configure_daemon(host, {"typo": 1})
    assert not os.path.exists(DAEMON_JSON)


def test_failed_restart_restores_settings_and_record(host):
    configure_daemon(host, {"mtu": 1400})
    host.add_command(RESTART_COMMAND, lambda *_: host.add_command(RESTART_COMMAND), status=1)  # fails only once
    host.add_command("journalctl", "failed to start daemon\n")
    with pytest.raises(HostError, match="the old ones are back:\nfailed to start daemon"):
        configure_daemon(host, {})
    assert (read_daemon_json(), host.commands.count(RESTART_COMMAND)) == ({"mtu": 1400}, 2)
    assert configure_daemon(host, {}) == {}


@pytest.mark.parametrize("needs_reload", ["yes", "no"])
def test_systemd_is_reloaded_only_if_needed(host, unit, needs_reload):
    unit["NeedDaemonReload"] = needs_reload
    configure_daemon(host, {"mtu": 1400})
    assert ("systemctl daemon-reload" in host.commands) == (needs_reload == "yes")


def test_settings_precede_installation_and_are_removed_if_it_fails(host, unit, monkeypatch):
    def install_packages():
        raise HostError(f"installation failed with {read_daemon_json()}")

    unit |= {"MainPID": "0", "LoadState": "not-found", "ActiveState": "inactive", "InvocationID": ""}
    monkeypatch.setattr(daemon, "plan_package_changes", lambda *_: [Change("install docker-ce", install_packages)])
    with pytest.raises(HostError, match=r"^installation failed with \{'mtu': 1400\}"):
        host.apply_changes(DOCKER_DAEMON, DockerDaemonSpec({"mtu": 1400}, packages=PackagesSpec(("docker-ce",))))
    assert not os.path.exists(DAEMON_JSON)


def test_data_root_change_is_reported_if_images_exist(host):
    host.docker_responses["/info"] = {"Images": 3, "DockerRootDir": "/var/lib/docker"}
    configure_daemon(host, {"data-root": "/data"})
    assert "stay in /var/lib/docker, and do not move to /data." in host.context.notices[0]
    host.docker_responses["/info"]["DockerRootDir"] = "/data"
    configure_daemon(host, {})
    assert "stay in /data, and do not move to /var/lib/docker." in host.context.notices[0]


@pytest.mark.parametrize("settings", [{"proxies": {"http-proxy": "http://a:b@c"}}, {"log-opts": {"splunk-token": "a"}}])
@pytest.mark.parametrize("is_applied", [False, True])
def test_daemon_json_with_secret_is_private(host, settings, is_applied):
    host.write_files({DAEMON_JSON: json.dumps(settings if is_applied else {})})
    os.chmod(DAEMON_JSON, 0o644)
    configure_daemon(host, settings)
    assert get_owner_and_mode(DAEMON_JSON) == (0, 0o600)


@pytest.mark.parametrize("is_declared", [False, True])
def test_proxy_is_removed_only_if_network_is_declared(host, is_declared):
    paths = ("/etc/docker/gpufleet.env", "/etc/systemd/system/docker.service.d/gpufleet.conf")
    host.start_run(network=NetworkSettings("http://proxy.example.org:3128"))
    configure_daemon(host, {"debug": True})
    assert "HTTPS_PROXY='http://proxy.example.org:3128'\n" in Path(paths[0]).read_text()
    assert get_owner_and_mode(paths[0]) == (0, 0o600)
    host.start_run(network=NetworkSettings(is_declared=is_declared))
    configure_daemon(host, {"debug": True})
    assert list(map(os.path.exists, paths)) == [not is_declared] * 2


@pytest.mark.parametrize(
    ("directory", "bundle_path", "command"),
    [
        ("/usr/local/share/ca-certificates", "/etc/ssl/certs/ca-certificates.crt", "update-ca-certificates --fresh"),
        ("/etc/pki/ca-trust/source/anchors", "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", "update-ca-trust"),
    ],
)
def test_ca_certificate_is_added_to_and_removed_from_trust_store(host, monkeypatch, directory, bundle_path, command):
    def rebuild_bundle(_argv, _stdin):
        host.write_files({bundle_path: "".join(path.read_text() for path in Path(directory).iterdir())})

    os.makedirs(directory)
    host.add_command(command, rebuild_bundle)
    monkeypatch.setattr(NetworkSettings, "build_ca_bundle", lambda _: CERTIFICATE)  # it reads this machine's store
    for certificates in (CERTIFICATE, ""):
        host.start_run(network=NetworkSettings(ca_certificates=certificates, is_declared=True))
        assert host.apply_until_converged(DOCKER_DAEMON, DockerDaemonSpec()) == ["configure the Docker daemon"]
        assert Path(bundle_path).read_text() == certificates
