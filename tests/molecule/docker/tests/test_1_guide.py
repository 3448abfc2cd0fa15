"""Two users follow a shared server's guide concurrently: one on the shared Docker daemon, one on a rootless daemon."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.integration.packages import write_wheel

REPOSITORY_PATH = "~/Projects/MyProject/repo"
COMPOSE_EXEC = f"cd {REPOSITORY_PATH} && docker compose exec -T dev_service"

FAKE_TORCH_SOURCE = """__version__ = version
class cuda:
    is_available, device_count = bool, int
"""


def start_project(user):
    user.run_remote("mv ~/Projects/DeepLearningTemplate ~/Projects/MyProject")
    user.upload_file("train.py", "print(open('dataset/samples.txt').read())\n", f"{REPOSITORY_PATH}/src/")
    user.upload_file("samples.txt", f"the data of {user.name}", "~/Datasets/")
    user.run_remote(f"cd {REPOSITORY_PATH} && echo tabulate >> requirements.txt")
    user.run_remote(f"cd {REPOSITORY_PATH} && sed -i 's/^PROJECT_NAME=.*/PROJECT_NAME=My training project/' .env")
    user.run_remote(f"cd {REPOSITORY_PATH} && docker compose up -d")


def test_two_users_start_projects_with_same_name(shared_user, rootless_user):
    with ThreadPoolExecutor() as pool:
        list(pool.map(start_project, (shared_user, rootless_user)))
    for user in (shared_user, rootless_user):
        assert user.run_remote("docker ps --format '{{.Names}}'") == f"mytrainingproject-{user.uid}-dev_service-1"


def test_container_has_own_code_data_and_packages(user):
    assert user.run_remote(f"{COMPOSE_EXEC} python src/train.py") == f"the data of {user.name}"
    assert (
        user.run_remote(f"{COMPOSE_EXEC} python -c 'import os, tabulate; print(os.getcwd())'") == "/home/devuser/repo"
    )


def test_files_created_in_container_belong_to_user(user):
    user.run_remote(f"{COMPOSE_EXEC} touch src/made dataset/made /home/devuser/made")
    assert (
        user.run_remote(f"stat -c %U:%G {REPOSITORY_PATH}/src/made ~/Datasets/made").split()
        == [f"{user.name}:{user.name}"] * 2
    )


def test_container_has_half_of_memory_as_shm_and_requests_gpus(user):
    memory_kilobytes = int(user.run_remote("awk '/MemTotal/ {print $2}' /proc/meminfo"))
    assert int(user.run_remote(f"{COMPOSE_EXEC} df --output=size /dev/shm").split()[1]) == pytest.approx(
        memory_kilobytes / 2, rel=0.01
    )
    [container] = json.loads(user.run_remote("docker inspect $(docker ps -q)"))
    assert container["HostConfig"]["Runtime"] == "nvidia"
    assert "NVIDIA_VISIBLE_DEVICES=nvidia.com/gpu=all" in container["Config"]["Env"]


def test_x11_window_opens_only_on_own_display(shared_user, rootless_user):
    """The SSH sessions that started the containers have already exited."""
    with rootless_user.open_window("xeyes", REPOSITORY_PATH, "xeyes"):
        assert not shared_user.has_window("xeyes")
        with shared_user.open_window("xeyes", REPOSITORY_PATH, "xeyes"):
            assert rootless_user.has_window("xeyes")


def test_session_without_display_gets_ssh_hint(shared_user, rootless_user):
    with shared_user.open_window("xeyes", REPOSITORY_PATH, "xeyes"):
        process = rootless_user.run_remote_unchecked(f"{COMPOSE_EXEC} xeyes", "-x")
    assert "ssh -Y" in process.stderr


def test_sample_plots_to_display_or_file(rootless_user):
    with rootless_user.open_window("Sample plot", REPOSITORY_PATH, "python src/main.py"):
        assert "Python 3.11" in (rootless_user.directory / "window.log").read_text()
    assert "plot.png" in rootless_user.run_remote(f"{COMPOSE_EXEC} python src/main.py", "-x")
    assert rootless_user.run_remote(f"head -c4 {REPOSITORY_PATH}/src/plot.png | tail -c3") == "PNG"


def test_debugpy_listens_only_inside_container(user, run_as_root):
    client_program = (
        "import socket, time\n"
        "while (s := socket.socket()).connect_ex(('127.0.0.1', 5678)): time.sleep(0.2)\n"
        "print(s.recv(14).decode())"
    )
    user.run_remote(
        f"cd {REPOSITORY_PATH} && docker compose exec -d dev_service "
        "python -m debugpy --listen 5678 --wait-for-client src/train.py"
    )
    assert user.run_remote(f'{COMPOSE_EXEC} python -c "{client_program}"') == "Content-Length"
    assert ":5678" not in run_as_root("ss --listening --tcp --numeric")


def test_each_user_has_own_loopback_port(shared_user, rootless_user):
    for user in (shared_user, rootless_user):
        user.run_remote(f"cd {REPOSITORY_PATH} && docker compose exec -d dev_service python -m http.server 8888")
        port = user.run_remote(f"sed -n 's/^JUPYTER_PORT=//p' {REPOSITORY_PATH}/.env")
        assert user.run_remote(f"cd {REPOSITORY_PATH} && docker compose port dev_service 8888") == f"127.0.0.1:{port}"
        fetch_program = (
            f"import urllib.request as r; print(r.urlopen('http://127.0.0.1:{port}/dataset/samples.txt').read())"
        )
        assert user.name in user.run_remote(
            f'for _ in $(seq 100); do python3 -c "{fetch_program}" && break; sleep 0.5; done'
        )


def test_container_outlives_last_user_session(rootless_user, run_as_root):
    """Without lingering, logind stops a user's services 10 s after their last session ends."""
    assert run_as_root("loginctl show-user user2 --property=Linger --value") == "yes"
    run_as_root(
        "while loginctl list-sessions --no-legend | grep user2 | grep -qv manager; do sleep 0.2; done; sleep 12"
    )
    assert run_as_root("pgrep --count --uid user2 --exact sleep") == "1"


def test_compose_down_keeps_other_project_and_all_files(shared_user, rootless_user):
    rootless_user.run_remote(f"cd {REPOSITORY_PATH} && docker compose down -v")
    assert (rootless_user.run_remote("docker ps -aq"), len(shared_user.run_remote("docker ps -q").split())) == ("", 1)
    assert rootless_user.run_remote(f"ls {REPOSITORY_PATH}/dataset ~/Datasets/made {REPOSITORY_PATH}/src/made")


def test_workspace_command_creates_new_project(shared_user):
    hint = shared_user.run_remote("gpufleet-workspace 'Second try' --template DeepLearningTemplate")
    assert hint == "cd '/home/user1/Projects/Second try/repo' && docker compose up -d"
    settings = shared_user.run_remote("cat ~/Projects/{Second*,MyProject,Course}/repo/.env").splitlines()
    assert "PROJECT_NAME=second-try" in settings
    assert len({line for line in settings if line.startswith("JUPYTER_PORT=")}) == 3
    assert "exists" in shared_user.run_remote_unchecked("gpufleet-workspace MyProject -t Course").stderr


def test_custom_template_gets_per_user_project_name(user):
    output = user.run_remote(
        "cd ~/Projects/Course/repo && docker compose up -d >&2 && docker compose ps --format '{{.Name}}'"
        " && docker compose exec -T shell cat /course/data/sample.csv; docker compose down >&2"
    )
    assert output.split() == [f"course-{user.uid}-shell-1", "1,2,3"]


@pytest.fixture
def torch_index(run_as_root, tmp_path):
    """Serve a plain HTTP index with a fake of the PyTorch build that the guide specifies."""
    wheel_path = write_wheel(tmp_path, "torch", "2.8.0+cu128", FAKE_TORCH_SOURCE)
    run_as_root(
        f"mkdir -p /srv/cu128/torch && echo {base64.b64encode(wheel_path.read_bytes()).decode()}"
        f" | base64 -d > /srv/cu128/torch/{wheel_path.name}"
        " && systemd-run --unit=index python3 -m http.server -d /srv 8000"
    )
    yield f"http://{run_as_root('echo $SSH_CONNECTION').split()[2]}:8000"
    run_as_root("systemctl stop index")


def test_template_update_keeps_edits_and_updates_unmodified_files(shared_user, rootless_user, fleet, torch_index):
    rootless_user.run_remote("rm -r ~/Projects/Course")
    fleet.extra_vars["gpufleet_workspaces__more"] = {"name": "DeepLearningTemplate", "pip": "torch==2.8.0+cu128"}
    fleet.extra_vars["gpufleet_network__more"] = {"mirrors": {"pytorch": torch_index}}
    assert fleet.apply().ok
    assert shared_user.run_remote(f"tail -n1 {REPOSITORY_PATH}/requirements.txt") == "tabulate"
    assert rootless_user.run_remote("ls ~/Projects") == "MyProject"

    sample_command = (
        "docker compose up -d >&2 && docker compose exec -T dev_service python src/main.py && docker compose down"
    )
    assert "PyTorch 2.8.0+cu128, CUDA available" in shared_user.run_remote(
        f"cd ~/Projects/Second*/repo && {sample_command}", "-x"
    )
