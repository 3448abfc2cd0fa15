"""These tests check that host settings follow the declaration.

After the previous files, user1 and user2 use the shared daemon, and user3 has a rootless daemon.
"""

import json

import pytest

WORKSPACE = {"name": "DeepLearningTemplate", "python": "3.11"}
X11_STATE_COMMAND = "sshd -T | grep -i ^x11forwarding; systemctl is-active gpufleet-x11.socket || true"


@pytest.fixture
def converge_roles(rerun_site):
    def apply_twice(tags, **variables):
        options = f"--tags={tags}", "-e", json.dumps({f"gpufleet_{name}": value for name, value in variables.items()})
        rerun_site(*options)
        assert rerun_site(*options).list_changes("server") == []

    return apply_twice


def test_shared_daemon_workspace_reads_a_group_dataset(run_as_root, shared_user):
    run_as_root("groupadd datasets && gpasswd --members user1,user3 datasets")
    run_as_root("install -d -m 2770 -g datasets /srv/data && echo rows > /srv/data/sample")
    repository_path = "~/Projects/Group/repo"
    shared_user.run_remote("gpufleet-workspace Group -t DeepLearningTemplate")
    shared_user.run_remote(
        f"cd {repository_path} && sed -i 's|^DATASET=.*|DATASET=/srv/data|' .env && sed -i /torch/d requirements.txt"
    )
    command = "docker compose run --rm -T dev_service cat dataset/sample"
    assert shared_user.run_remote(f"cd {repository_path} && {command}").splitlines()[-1] == "rows"


def test_rootless_start_reports_fix_for_group_dataset(run_as_root, lab, image):
    run_as_root(f"http_proxy={lab.variables['lab_proxy']} apt-get install --yes acl")
    run_as_root(f"docker save {image} > /srv/image.tar && chmod 644 /srv/image.tar")
    assert lab.run_script("server", "docker load < /srv/image.tar", "user3").returncode == 0
    dataset = "/home/devuser/repo/dataset"
    command = f"docker run --rm --runtime nvidia -v /srv/data:{dataset} {image} cat {dataset}/sample"
    fix_command = lab.run_script("server", command, "user3").stderr.split("`")[1]
    assert fix_command.startswith("setfacl ")
    run_as_root(fix_command)
    assert lab.run_script("server", command, "user3").stdout.splitlines()[-1] == "rows"


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({}, ["no", "active"]),
        ({"x11": True}, ["yes", "active"]),
        ({"x11": False}, ["no", "inactive"]),
        ({"x11": True, "state": "present"}, ["yes", "active"]),
        ({"x11": True, "state": "absent"}, ["no", "inactive"]),
    ],
)
def test_x11_state_follows_declaration_and_sshd(run_as_root, converge_roles, overrides, expected):
    converge_roles("workspaces", workspaces=[WORKSPACE | overrides])
    assert run_as_root(X11_STATE_COMMAND).split()[1:] == expected


def test_dropped_daemon_keys_are_restored_unless_modified(run_as_root, converge_roles):
    converge_roles("docker", docker={"daemon": {"log-driver": "json-file", "debug": True, "mtu": 1400}})
    run_as_root("sed -i s/1400/1300/ /etc/docker/daemon.json")
    converge_roles("docker", docker={})
    assert run_as_root("docker info --format '{{.LoggingDriver}} {{.Debug}}'") == "local false"
    assert json.loads(run_as_root("cat /etc/docker/daemon.json"))["mtu"] == 1300


def test_proxy_password_is_in_homes_only_while_shared(run_as_root, lab, converge_roles):
    network = {"proxy": lab.variables["lab_proxy"].replace("://", "://site:PROXY-SECRET@")}
    search_command = "grep -lF PROXY-SECRET ~user1/.docker/config.json ~user3/.docker/config.json || true"
    converge_roles("docker", network__more=network | {"share_proxy_password": True})
    assert len(run_as_root(search_command).split()) == 2
    converge_roles("docker", network__more=network)
    assert run_as_root(search_command) == ""
    assert lab.run_script("server", "grep -rlsF PROXY-SECRET /etc /usr/local /var/lib/gpufleet", "user3").stdout == ""
