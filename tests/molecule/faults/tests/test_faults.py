"""These tests check that a fault affects only its own host, and that users' workloads are never interrupted."""

import json

import pytest

testinfra_hosts = ["server1"]

MODULEFILE_PATH = "/opt/gpufleet/x86_64/modules/tiny"
PROGRESS_PATH = "/opt/gpufleet/state/progress"


@pytest.fixture
def run_as_root(lab):
    def run_script(script, host_name="server1"):
        process = lab.run_script(host_name, script)
        assert process.returncode == 0, process.stderr
        return process.stdout

    return run_script


def build_extra_vars(**variables):
    return "-e", json.dumps(variables)


def test_unreachable_host_does_not_block_other_hosts(run_as_root, run_site):
    run_as_root(f"rm {MODULEFILE_PATH}", "server2")
    process = run_site(*build_extra_vars(ansible_port="{{ 1 if inventory_hostname == 'server1' else 22 }}"))
    assert "UNREACHABLE" in process.stdout
    run_as_root(f"test -f {MODULEFILE_PATH}", "server2")


def test_hanging_host_times_out_without_blocking_other_hosts(run_as_root, run_site):
    run_as_root(f"rm {MODULEFILE_PATH}", "server2")
    run_as_root("printf '#!/bin/sh\\nexec sleep 600\\n' > /usr/local/bin/hang; chmod +x /usr/local/bin/hang")
    interpreter_template = "{{ '/usr/local/bin/hang' if inventory_hostname == 'server1' else '/usr/bin/python3' }}"
    process = run_site(*build_extra_vars(ansible_python_interpreter=interpreter_template, preflight_timeout=20))
    assert "Timed out after 20 second" in process.stdout
    run_as_root(f"test -f {MODULEFILE_PATH}", "server2")


def test_host_that_hangs_during_changes_times_out(run_as_root, run_site):
    """A held lock blocks the host's first change, and a FIFO makes its prefix hang like an unresponsive file server."""
    for name in ("server1", "server2"):
        run_as_root(f"rm -f {MODULEFILE_PATH}", name)
    run_as_root("systemd-run --unit=holder flock /opt/gpufleet/state/lock sleep infinity")
    run_as_root(f"until ! flock -n /opt/gpufleet/state/lock true; do sleep 0.1; done; mkfifo {PROGRESS_PATH}")
    try:
        process = run_site(*build_extra_vars(preflight_timeout=30))
    finally:
        run_as_root(f"exec 3<>{PROGRESS_PATH}; rm {PROGRESS_PATH}; systemctl stop holder")
    assert "has not answered for 30 seconds" in process.stdout
    run_as_root(f"test -f {MODULEFILE_PATH}", "server2")
    assert run_site().returncode == 0
    run_as_root(f"test -f {MODULEFILE_PATH}")


def test_unmanaged_file_conflict_fails_only_its_host(run_as_root, run_site):
    run_as_root(f"echo theirs > {MODULEFILE_PATH}2")
    process = run_site(*build_extra_vars(gpufleet_envs__more={"name": "tiny2", "python": "3.12"}))
    assert f"{MODULEFILE_PATH}2 exists, and gpufleet did not make it" in process.stdout
    assert run_as_root(f"cat {MODULEFILE_PATH}2") == "theirs\n"
    run_as_root(f"test -f {MODULEFILE_PATH}2", "server2")


def test_docker_is_not_restarted_while_container_runs(run_as_root, run_as_user, lab, run_site):
    run_as_user("user1", f"docker run -d --name job {lab.variables['lab_registry']}/nvidia/pytorch:25.02-py3 sleep 600")
    settings = build_extra_vars(gpufleet_docker={"daemon": {"log-driver": "local"}})
    run_as_root("""echo '{"debug": true}' > /etc/docker/daemon.json""")

    assert "wait for a restart" in run_site(*settings).stdout
    assert run_as_root("docker ps --format '{{.Names}}'; docker rm -f job >/dev/null") == "job\n"
    assert run_site(*settings).returncode == 0
    assert run_as_root("docker info --format '{{.LoggingDriver}} {{.Debug}}'") == "local true\n"


def test_invalid_docker_settings_are_rolled_back(run_as_root, run_site):
    before = run_as_root("cat /etc/docker/daemon.json || true")
    process = run_site("--limit=server1", *build_extra_vars(gpufleet_docker={"daemon": {"no-such-setting": 1}}))
    assert process.returncode
    assert "no-such-setting" in process.stdout
    assert run_as_root("docker info >/dev/null; cat /etc/docker/daemon.json || true") == before


def test_renamed_workspace_keeps_edits_and_follows_template(run_as_user, rerun_site):
    run_as_user("user1", "mv ~/Projects/{Template,Mine} && echo '# mine' >> ~/Projects/Mine/repo/Dockerfile")
    run = rerun_site(*build_extra_vars(gpufleet_workspaces=[{"name": "Template", "python": "3.13", "pip": "six"}]))
    assert run.list_changes("server1") == [
        "offer the template Template",
        "update repo/requirements.txt in /home/user1/Projects/Mine",
    ]
    assert run_as_user(
        "user1", "ls ~/Projects; tail -qn1 ~/Projects/Mine/repo/{Dockerfile,requirements.txt}"
    ).stdout == ("Mine\n# mine\nsix\n")


def test_symlink_in_home_does_not_redirect_writes(run_as_root, run_as_user, run_site):
    run_as_user("user1", "mv ~/.docker ~/.docker.own && ln -s /etc/cron.d ~/.docker")
    run_as_root("mkdir -p /etc/cron.d")
    run_site()
    run_as_user("user1", "rm ~/.docker && mv ~/.docker.own ~/.docker")
    assert "config.json" not in run_as_root("ls -A /etc/cron.d")


def test_invalid_home_or_api_key_does_not_block_other_users(run_as_root, lab, run_site):
    run_as_root("useradd -m broken && mkdir /home/broken/.docker")
    api_keys = {"broken": "{{ lab_registry_key }}", "expired": "WRONG-KEY", "operator": "{{ lab_registry_key }}"}
    users = [{"name": name, "ngc_api_key": api_key} for name, api_key in api_keys.items()]

    process = run_site("--limit=server1", *build_extra_vars(gpufleet_users__more=users))

    assert "[WARNING]: server1: Could not log broken in" in process.stdout
    assert f"Could not log expired in to {lab.variables['lab_registry']}" in process.stdout
    assert process.returncode
    assert run_as_root("test -f /home/operator/.docker/config.json && id -gn operator") == "users\n"


def test_proxy_url_is_hidden_from_users(run_as_root, run_as_user, lab):
    assert lab.variables["lab_proxy"] in run_as_root("docker info")
    assert lab.variables["lab_proxy"] not in run_as_user("user1", "systemctl show docker; systemctl cat docker").stdout


def test_uid_conflict_keeps_existing_uid(run_as_root, run_site):
    uid = run_as_root("id -u user1")
    assert (
        "never changes a uid" in run_site(*build_extra_vars(gpufleet_users__uid={"name": "user1", "uid": 4444})).stdout
    )
    assert run_as_root("id -u user1") == uid


def test_undeclared_access_is_revoked_although_host_fails(run_site, run_as_user):
    student = {"name": "student", "ssh_keys": "{{ lab_ssh_public_key }}"}
    assert run_site("--limit=server1", "--tags=users", *build_extra_vars(gpufleet_users__more=student)).returncode == 0
    run_as_user("student", "true")
    assert run_site("--limit=server1", *build_extra_vars(gpufleet_users__uid={"name": "user1", "uid": 4444})).returncode
    assert run_as_user("student", "true", check=False).returncode
