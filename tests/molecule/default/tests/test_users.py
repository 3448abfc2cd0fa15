"""These tests check what an unprivileged user can do, on Debian 12 and Debian 13."""

import pytest

REPOSITORY_PATH = "~/Projects/DeepLearningTemplate/repo"


@pytest.fixture
def image(lab):
    return f"{lab.variables['lab_registry']}/nvidia/pytorch:25.02-py3"


def test_user_with_api_key_pulls_image(host, run_as_user, image):
    run_as_user("user1", f"docker pull {image}")
    config = host.file("/home/user1/.docker/config.json")
    assert (config.user, config.mode) == ("user1", 0o600)


def test_other_accounts_get_no_api_key_or_docker_access(host, run_as_user, lab, image):
    assert host.run("docker pull %s", image).failed
    assert run_as_user("user2", "docker ps", check=False).returncode
    assert not host.file("/home/user2/Projects").exists
    search_paths = "/etc /root /tmp /var/log /home/user2 /opt/gpufleet/state /opt/gpufleet/x86_64/images"
    assert host.run(f"grep -rlF %s {search_paths}", lab.variables["lab_registry_key"]).stdout == ""


def test_image_runs_through_its_module(run_as_user):
    script = "module load tensorflow/25.02-tf2-py3_nv_container && singularity run --nv $TF_IMAGE echo $TF_IMAGE"
    banner, path = run_as_user("user2", script).stdout.splitlines()
    assert "TensorFlow" in banner
    assert path.endswith(".sif")


def test_workspace_builds_and_starts(host, run_as_user):
    container_command = "python src/main.py && python -c 'import tabulate' && touch dataset/made-inside"
    try:
        output = run_as_user(
            "user1",
            f"cd {REPOSITORY_PATH} && docker compose up -d >&2"
            f' && docker compose exec -T dev_service sh -c "{container_command}"',
        )
    finally:
        run_as_user("user1", f"cd {REPOSITORY_PATH} && docker compose down")
    assert output.stdout.startswith("Python 3.11")
    assert host.file("/home/user1/Datasets/made-inside").uid == 2001
