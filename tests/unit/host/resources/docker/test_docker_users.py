"""The `docker_users` resource type: rootless daemons and client configuration."""

import json
import os
from dataclasses import replace
from pathlib import Path

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._resources.docker import rootless
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.docker.subordinate_ids import SubordinateIdTable
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.docker.users import (
    DOCKER_USERS,
    DockerUsersSpec,
)
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.users.selection import UserSelector
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import HomeDirectoryError, HostError
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.network import NetworkSettings
from tests.unit.host.resources.user_host import get_owner_and_mode

USER1 = UserSelector(users=("user1",))
ROOTLESS, SHARED, REVOKED = (
    DockerUsersSpec(rootless=USER1),
    DockerUsersSpec(shared=USER1, revoked=USER1),
    DockerUsersSpec(revoked=USER1),
)
DAEMON_CHANGE, CLIENT_CHANGE = "give user1 a Docker daemon of their own", "set up the Docker client of user1"
LINGER_PATH = "/var/lib/systemd/linger/user1"
NFS_HOME_MOUNTS = "/dev/sda1 / ext4 rw 0 0\nserver:/home /home nfs4 rw 0 0\n"


@pytest.fixture(autouse=True)
def _add_user(host):
    host.add_user("user1", 2001)


def read_client_config():
    return json.loads(Path("/home/user1/.docker/config.json").read_text())


@pytest.mark.parametrize(
    ("spec", "proxy", "expected"),
    [
        (ROOTLESS, "", [DAEMON_CHANGE, CLIENT_CHANGE]),
        (SHARED, "", []),
        (SHARED, "http://proxy.example.org:3128", [CLIENT_CHANGE]),
        (SHARED, "http://site:SECRET@proxy.example.org:3128", []),
        (REVOKED, "http://proxy.example.org:3128", []),
    ],
)
def test_docker_users_converge_with_expected_changes(host, spec, proxy, expected):
    host.start_run(network=NetworkSettings(proxy))
    assert host.apply_until_converged(DOCKER_USERS, spec) == expected


def test_rootless_users_get_disjoint_ids_lingering_and_context(host):
    host.add_user("user2", 2002)
    host.apply_until_converged(DOCKER_USERS, DockerUsersSpec(rootless=UserSelector(users=("user1", "user2"))))
    for path in ("/etc/subuid", "/etc/subgid"):
        assert Path(path).read_text() == "user1:2000224256:65536\nuser2:2000289792:65536\n"
    assert os.path.exists(LINGER_PATH)
    assert read_client_config() == {"currentContext": "rootless"}
    [context_path] = Path("/home/user1/.docker/contexts/meta").glob("*/meta.json")
    assert json.loads(context_path.read_text())["Endpoints"]["docker"]["Host"] == "unix:///run/user/2001/docker.sock"


@pytest.mark.parametrize("files", [{"/etc/nsswitch.conf": "subid: sss\n"}, {"/etc/subuid": "2001:100000:65536\n"}])
def test_subordinate_ids_from_other_source_are_not_duplicated(host, files):
    host.write_files({"/etc/subuid": ""} | files)
    host.apply_until_converged(DOCKER_USERS, ROOTLESS)
    assert "user1" not in Path("/etc/subuid").read_text()


def test_find_free_range_skips_used_ranges_and_ids(host):
    host.write_files({"/etc/subuid": "admin:100000:65536\nuser1:2000224256:65536\n"})
    assert SubordinateIdTable(Path("/etc/subuid")).find_free_range([1000, 2000300000]) == range(2000300001, 2000365537)


@pytest.mark.parametrize(
    ("files", "data_root", "expected_directory"),
    [
        ({}, "", ""),
        ({}, "/scratch", "/scratch/2001"),
        ({"/proc/self/mounts": NFS_HOME_MOUNTS}, "", "/var/lib/docker-rootless/2001"),
        (
            {"/proc/self/mounts": NFS_HOME_MOUNTS, "/etc/docker/daemon.json": '{"data-root": "/data/"}'},
            "",
            "/data-rootless/2001",
        ),
    ],
)
def test_data_directory_is_on_local_disk(host, files, data_root, expected_directory):
    host.write_files(files)
    host.apply_until_converged(DOCKER_USERS, replace(ROOTLESS, data_root=data_root))
    assert json.loads(Path("/etc/gpufleet/rootless-docker.d/user1").read_text())["data"] == expected_directory
    assert not expected_directory or get_owner_and_mode(expected_directory) == (2001, 0o700)


@pytest.mark.parametrize(
    ("files", "data_root", "expected_notice"),
    [
        ({"/etc/subuid": "user1:0:65536\n"}, "", "holds the id 0"),
        ({"/proc/self/mounts": NFS_HOME_MOUNTS}, "/home/docker", "/home/docker is on nfs4"),
    ],
)
def test_unsafe_daemon_is_skipped_with_notice(host, files, data_root, expected_notice):
    host.write_files(files)
    assert list(rootless.plan_rootless_changes(host.context, ["user1"], data_root)) == []
    assert expected_notice in host.context.notices[0]


@pytest.mark.parametrize(
    ("path", "expected"), [("/u/user1", "nfs4"), ("/u/local disk/user2", "xfs"), ("/usr", "ext4"), ("/net/a", "autofs")]
)
def test_get_filesystem_type_uses_innermost_topmost_mount(path, expected):
    text = "/dev/a / ext4 rw 0 0\nmap /u autofs rw 0 0\nserver:/u /u nfs4 rw 0 0\n/dev/b /u/local\\040disk xfs rw 0 0\n"
    assert rootless.get_filesystem_type(path, rootless.parse_mounts(f"{text}map /net autofs rw 0 0")) == expected


def test_rootless_daemon_is_refused_on_slurm_node(host):
    host.add_process(40, "slurmd", 0)
    with pytest.raises(HostError, match="slurmd runs here"):
        host.plan_changes(DOCKER_USERS, ROOTLESS)


def test_socket_is_started_for_logged_in_user(host):
    host.write_files({"/run/user/2001/systemd/private": ""})
    host.add_command("timeout 30 runuser", lambda *_: host.write_files({"/run/user/2001/docker.sock": ""}))
    host.apply_until_converged(DOCKER_USERS, ROOTLESS)
    [command] = host.commands
    assert command.endswith("XDG_RUNTIME_DIR=/run/user/2001 systemctl --user start docker.socket")


@pytest.mark.parametrize(("status", "expected_message"), [(1, "Failed to start"), (0, "their own docker.service")])
def test_socket_failure_raises_home_directory_error(host, status, expected_message):
    host.write_files({"/run/user/2001/systemd/private": ""})
    host.add_command("timeout 30 runuser", stderr="Failed to start docker.socket" * status, status=status)
    with pytest.raises(HomeDirectoryError, match=expected_message):
        host.apply_changes(DOCKER_USERS, ROOTLESS)


@pytest.mark.parametrize(
    ("container", "is_blocked"),
    [
        ({}, True),
        ({"Mounts": [{"Source": "/home/user1/data"}, {"Source": "/home/user2/data"}]}, True),
        ({"Mounts": [{"Source": "/home/user2/data"}, {"Source": "/datasets"}]}, False),
        ({"Labels": {"com.docker.compose.project.working_dir": "/home/user2/project"}}, False),
    ],
)
def test_migration_to_rootless_waits_for_containers_of_user(host, container, is_blocked):
    host.add_group("docker", 990, ["user1"])
    host.docker_responses["/containers/json"] = [{"Names": ["/job"], **container}]
    assert host.plan_changes(DOCKER_USERS, ROOTLESS) == ([] if is_blocked else [DAEMON_CHANGE, CLIENT_CHANGE])
    assert any("may be theirs: job" in notice for notice in host.context.notices) == is_blocked


@pytest.mark.parametrize("had_linger", [False, True])
def test_revocation_restores_lingering_and_context(host, had_linger):
    host.write_files({LINGER_PATH: ""} if had_linger else {})
    host.apply_until_converged(DOCKER_USERS, ROOTLESS)
    assert host.apply_until_converged(DOCKER_USERS, REVOKED) == ["take away the Docker daemon of user1"]
    assert (os.path.exists(LINGER_PATH), read_client_config()) == (had_linger, {})


def test_containers_defer_migration_to_shared_daemon_but_not_revocation(host):
    host.apply_until_converged(DOCKER_USERS, ROOTLESS)
    argv = ["/usr/bin/containerd-shim-runc-v2", "-namespace", "moby", "-id", "0123456789abcdef" * 4]
    host.add_process(41, "containerd-shim", 2001, argv=argv)
    assert host.plan_changes(DOCKER_USERS, SHARED) == []
    assert "these containers run: 0123456789ab." in host.context.notices[0]
    assert host.plan_changes(DOCKER_USERS, REVOKED) == ["take away the Docker daemon of user1"]


@pytest.mark.parametrize(
    ("spec", "network", "is_removed"),
    [
        (SHARED, NetworkSettings(), False),
        (SHARED, NetworkSettings(is_declared=True), True),
        (DockerUsersSpec(), NetworkSettings(is_declared=True), False),
        (DockerUsersSpec(), NetworkSettings("http://site:SECRET@proxy.example.org:3128", is_declared=True), True),
    ],
)
def test_client_proxy_is_removed_if_declared_network_has_none_for_users(host, spec, network, is_removed):
    host.start_run(network=NetworkSettings("http://proxy.example.org:3128"))
    host.apply_until_converged(DOCKER_USERS, SHARED)
    host.start_run(network=network)
    host.apply_until_converged(DOCKER_USERS, spec)
    assert ("proxies" not in read_client_config()) == is_removed
