"""Each round extends the declaration, kills the run at a random time, and checks that the next run converges."""

import os
import random
import re
import signal
import time
from contextlib import suppress
from pathlib import Path

import pytest

from tests.molecule._shared.fault_injection import HOST

SEED = os.environ.get("GPUFLEET_TEST_SEED", "1")
REQUIRED_KILL_COUNT = 32
MAX_ROUND_COUNT = 60  # a run may finish before it is killed
FIND_MODULE_PIDS = "pgrep -u root -f '^/usr/bin/python3$'"  # a pipelined module is python3 without arguments
KILL_COMMANDS = {
    "controller": None,
    "module": f"for pid in $({FIND_MODULE_PIDS}); do kill -9 $pid; done",  # its child processes survive
    "module and children": "systemctl kill --signal=KILL --kill-whom=all user-$(id -u admin).slice",
    "ssh": "for pid in $(pgrep -f '^sshd-session: admi[n]'); do kill -9 $pid; done",
}
EXPECTED_ERROR_PATTERN = r"UNREACHABLE|was killed|onnection"


def kill_playbook_and_workers(pid):
    """Kill the ansible-playbook process `pid` and its workers, which have their own process groups."""
    os.kill(pid, signal.SIGSTOP)
    for worker in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
        with suppress(ProcessLookupError):
            os.killpg(int(worker), signal.SIGKILL)
    os.killpg(pid, signal.SIGKILL)


def build_user(user_number, lab_variables):
    credentials = {"ssh_keys": lab_variables["lab_ssh_public_key"], "ngc_api_key": lab_variables["lab_registry_key"]}
    return {"name": f"user{user_number}", "docker": "group", **credentials}


def build_round(round_index, lab_variables):
    """Return the parameters of round `round_index`.

    They are the variables to add, the role that they affect, its approximate duration in seconds, and a command that
    must succeed afterwards.
    """
    image = {"name": "torch", "source": f"{lab_variables['lab_registry']}/nvidia/pytorch:25.02-py3"}
    slurm = {"controller": HOST, "partitions": [{"name": "gpu", "group": "servers"}]}
    cycle = round_index // 6
    initial_rounds = [
        ({"gpufleet_docker": {}}, "docker", 15, "docker --version"),
        ({"gpufleet_users__1": [build_user(1, lab_variables)]}, "users", 0.5, "docker info"),
        ({"gpufleet_images": [image]}, "images", 10, 'module load torch && singularity exec "$IMAGE" true'),
        ({"gpufleet_workspaces": [{"name": "First"}]}, "workspaces", 0.5, "test -f Projects/First/repo/Dockerfile"),
        ({"gpufleet_slurm": slurm}, "slurm", 15, "sinfo"),
        ({"gpufleet_envs__new": {"name": "new", "python": "3.11"}}, "envs", 5, "module load new && python -V"),
    ]
    repeated_rounds = [
        ({"gpufleet_envs__work": {"name": "work", "pip": f"pytz=={2020 + cycle % 6}.*"}}, "envs", 4, "true"),
        (
            {
                f"gpufleet_users__{round_index}": [
                    build_user(round_index * 100 + offset, lab_variables) for offset in range(10)
                ]
            },
            "users",
            1.5,
            "true",
        ),
        ({"gpufleet_docker": {"daemon": {"labels": [f"turn={cycle}"]}}}, "docker", 1.5, "true"),
        (
            {f"gpufleet_workspaces__{round_index}": {"name": f"W{round_index}"}},
            "workspaces",
            1,
            f"test -d Projects/W{round_index}/repo",
        ),
        ({"gpufleet_slurm": slurm | {"settings": {"MaxJobCount": 1000 + round_index}}}, "slurm", 2, "true"),
        ({f"gpufleet_users__{round_index}": [build_user(round_index * 100, lab_variables)]}, "ngc", 0.7, "true"),
    ]
    return initial_rounds[round_index] if cycle == 0 else repeated_rounds[round_index % 6]


@pytest.mark.parametrize("round_index", range(MAX_ROUND_COUNT))
def test_next_run_completes_killed_run(site, lab, round_index):
    if site.kill_count >= REQUIRED_KILL_COUNT:
        pytest.skip("enough runs were killed")
    random_generator = random.Random(f"{SEED} {round_index}")
    variables, role, duration_seconds, smoke_test_command = build_round(round_index, lab.variables)
    kill_target = random_generator.choice(list(KILL_COMMANDS))
    site.fleet.extra_vars |= variables

    with site.start_playbook() as process:
        assert any(f"included: gpufleet.stack.{role} " in line or print(line, end="") for line in process.stdout)
        time.sleep(random_generator.uniform(0.1, duration_seconds))
        if kill_target == "controller":
            kill_playbook_and_workers(process.pid)
        else:
            lab.run_script(HOST, KILL_COMMANDS[kill_target])
        output = "" if kill_target == "controller" else process.stdout.read()
    print(f"killed the {kill_target} in {role}: status {process.returncode}")
    site.kill_count += process.returncode != 0

    assert process.returncode in (0, -signal.SIGKILL) or re.search(EXPECTED_ERROR_PATTERN, output), output
    site.assert_user_state_intact()
    site.assert_convergence(smoke_test_command)


def test_required_number_of_runs_were_killed(site):
    assert site.kill_count == REQUIRED_KILL_COUNT
