"""These tests cover the shared daemon's settings and the rootless daemons. user1's container is still running."""

import json

import pytest


@pytest.fixture
def is_docker_25_or_later(run_as_root):
    """Return whether Docker supports both validation of its settings (since 23) and CDI (since 25)."""
    return int(run_as_root("docker version --format '{{.Server.Version}}'").split(".")[0]) >= 25


def build_docker_options(**docker):
    return "--tags=docker", "-e", json.dumps({"gpufleet_docker__more": docker})


def test_existing_daemon_settings_are_kept_and_backed_up(run_as_root):
    assert (
        run_as_root("docker info --format '{{.LoggingDriver}} {{.Runtimes.nvidia.Path}}'")
        == "local nvidia-container-runtime"
    )
    assert json.loads(run_as_root("cat /etc/docker/daemon.json.before-gpufleet")) == {"log-driver": "local"}


def test_image_is_pulled_without_storing_api_key(shared_user, run_as_root, lab, image):
    assert "PyTorch" in shared_user.run_remote(f"nvidia-docker run --rm --pull=never {image} true")
    search_paths = "/etc /root /tmp /var/log /var/lib/gpufleet /opt/gpufleet/state /home/user1"
    assert run_as_root(f"grep -rlF {lab.variables['lab_registry_key']} {search_paths} || true") == ""


def test_moved_tag_is_reset_to_locked_image(shared_user, rerun_site, image):
    shared_user.run_remote(f"docker tag $(docker ps --format '{{{{.Image}}}}') {image}")
    assert rerun_site("--tags=docker").list_changes("server") == [f"pull {image} into Docker"]
    assert "PyTorch" in shared_user.run_remote(f"docker run --rm --pull=never {image} true")


def test_rootless_daemon_pulls_declared_image(rootless_user):
    assert rootless_user.run_remote("systemctl --user show docker-pull --property=Result --value") == "success"
    assert "@sha256:" in rootless_user.run_remote("journalctl --user --unit=docker-pull --output=cat")


def test_rootless_daemon_has_only_user_privileges(rootless_user, image):
    assert (
        "Permission denied"
        in rootless_user.run_remote_unchecked(f"docker run --rm -v /home:/homes {image} ls /homes/user1").stderr
    )
    assert "permission denied" in rootless_user.run_remote_unchecked("docker --context default ps").stderr


def test_gpus_are_available_through_cdi(user, image, is_docker_25_or_later):
    if not is_docker_25_or_later:
        pytest.skip("this Docker leaves CDI to NVIDIA's runtime")
    user.run_remote(f"docker run --rm --device nvidia.com/gpu=all {image} test -c /dev/nvidia0")


def test_no_cgroups_is_set_only_for_rootless_daemon(run_as_root):
    path = "/etc/nvidia-container-runtime/config.toml"
    assert "no-cgroups = true" in run_as_root(f"cat /proc/$(pgrep --uid user2 --exact dockerd)/root{path}")
    assert "no-cgroups = true" not in run_as_root(f"cat {path}")


def test_rootless_daemon_starts_on_demand_and_stores_data_locally(run_as_root, lab):
    assert lab.run_script("server", "pgrep --uid user3 --exact dockerd", "user3").stdout == ""
    process = lab.run_script("server", "docker info --format '{{.DockerRootDir}}'", "user3")
    assert process.stdout.strip() == "/var/lib/docker-rootless/2003", process.stderr
    assert run_as_root("grep user3 /etc/subuid") == "user3:2000224256:65536"


def test_rootless_daemon_drift_is_reported_and_repaired(run_as_root, lab, rerun_site):
    link = "/etc/systemd/user/sockets.target.wants/docker.socket"
    lab.run_script("server", "systemctl --user stop docker.socket docker; rm -r ~/.docker/contexts", "user3")
    run_as_root(f"sed -i /^user3:/d /etc/subuid && loginctl disable-linger user2 && rm {link}")

    planned_changes = rerun_site("--tags=docker", "--check").list_changes("server")

    assert planned_changes == [
        f"link {link}",
        "give user2 a Docker daemon of their own",
        "give user3 a Docker daemon of their own",
        "set up the Docker client of user3",
    ]
    assert rerun_site("--tags=docker").list_changes("server") == planned_changes
    assert run_as_root("grep user3 /etc/subuid; ls /var/lib/systemd/linger") == "user3:2000224256:65536\nuser2\nuser3"
    assert "rootless" in lab.run_script("server", "docker info --format '{{.SecurityOptions}}'", "user3").stdout


def test_invalid_settings_are_not_written(run_as_root, run_site, is_docker_25_or_later):
    before = run_as_root("cat /etc/docker/daemon.json")
    process = run_site(*build_docker_options(daemon={"hosts": ["unix:///run/other.sock"]}))
    assert ("Docker refuses the new settings" if is_docker_25_or_later else "wait for a restart") in process.stdout
    assert run_as_root("cat /etc/docker/daemon.json") == before


def test_daemon_restart_is_deferred_until_containers_exit(shared_user, run_as_root, run_site):
    container, settings = run_as_root("docker ps -q"), build_docker_options(daemon={"log-driver": "json-file"})
    assert "wait for a restart" in run_site(*settings).stdout
    assert run_as_root("docker ps -q") == container != ""
    shared_user.run_remote("cd ~/Projects/MyProject/repo && docker compose down -v")
    assert run_site(*settings).returncode == 0
    assert run_as_root("docker info --format '{{.LoggingDriver}}'") == "json-file"


def test_settings_that_prevent_startup_are_rolled_back(run_as_root, run_site):
    before = run_as_root("cat /etc/docker/daemon.json")
    process = run_site(*build_docker_options(daemon={"storage-driver": "no-such-driver"}))
    assert "the old ones are back" in process.stdout
    assert run_as_root("docker info >/dev/null && cat /etc/docker/daemon.json") == before


def test_package_install_lists_containers_that_may_lose_gpus(run_as_root, run_site, image):
    run_as_root(
        f"docker run -d --init --name old-way --gpus all {image} sleep 600 && dpkg --remove --force-depends xauth"
    )
    assert "can take the GPUs from these containers: old-way." in " ".join(run_site("--tags=workspaces").stdout.split())
    run_as_root("docker rm -f old-way")


def test_rootless_docker_is_refused_on_slurm_node(run_as_root, run_site):
    run_as_root("cp /bin/sleep /run/slurmd && systemd-run --unit=slurmd --service-type=exec /run/slurmd 600")
    try:
        assert "outside the user's Slurm job" in run_site("--check").stdout
    finally:
        run_as_root("systemctl stop slurmd")


def test_switch_to_shared_daemon_keeps_rootless_data(rootless_user, run_as_root, rerun_site):
    user_entry = {"name": "user2", "docker": "group"}
    assert "take away the Docker daemon of user2" in rerun_site(
        "-e", json.dumps({"gpufleet_users__more": user_entry})
    ).list_changes("server")
    assert rootless_user.run_remote("docker info --format '{{.DockerRootDir}}'") == "/var/lib/docker"
    assert run_as_root("ls /var/lib/systemd/linger; test -d ~user2/.local/share/docker/image") == "user3"
