"""These tests use the cluster as an unprivileged user."""

import re
import shlex
import subprocess

import pytest

testinfra_hosts = ["head"]

MPI_PROGRAM = """
import os, socket
from mpi4py import MPI
world = MPI.COMM_WORLD
total = world.allreduce(world.rank + 1)
print(f"rank {world.rank} on {socket.gethostname()}: {total} {os.environ['NCCL_P2P_DISABLE']}")
"""
TORCH_PROGRAM = """
import socket, sys, torch, torch.distributed as world
world.init_process_group("gloo")
world.all_reduce(total := torch.tensor(world.get_rank() + 1))
print(f"rank {world.get_rank()} on {socket.gethostname()}: {total.item()} {sys.argv[1]}")
world.destroy_process_group()
"""
EXPECTED_RANK_LINES = ["rank 0 on node1: 3 1", "rank 1 on node2: 3 1"]


@pytest.fixture(scope="module", autouse=True)
def _write_mpi_program(run_on_cluster):
    run_on_cluster(f"cat > ranks.py <<'END'{MPI_PROGRAM}END")


def test_nodes_and_partitions_match_inventory(run_on_cluster):
    assert run_on_cluster("sinfo -h -N -o '%N %P %T %G' | sort").splitlines() == [
        "node1 gpu* idle gpu:h100:2",
        "node1 h100_dev idle gpu:h100:2",
        "node2 gpu* idle gpu:a100:1",
    ]
    assert run_on_cluster("nodeset -e $(sinfo -h -p gpu -o %N)") == "node1 node2"


def test_two_jobs_on_one_node_get_separate_gpus(run_on_cluster, start_job):
    start_job("--gpus=h100:1")
    assert (
        run_on_cluster("srun --gpus=h100:1 --immediate=60 sh -c 'echo $(hostname) $CUDA_VISIBLE_DEVICES'") == "node1 1"
    )


def test_job_gets_gpus_setup_variables_and_arguments(run_on_cluster):
    output = run_on_cluster("gpu-submit cards 'two  words'")
    assert sorted(re.findall(r"(?m)^\d .*", output)) == [
        f"{task} 0,1 yes it's `id` of user1 two  words" for task in (0, 1)
    ]
    job_id = re.search(r"Submitted job (\d+)", output)[1]
    assert 'Comment=say "two" # words' in run_on_cluster(f"scontrol show job {job_id}")


def test_mpi_job_spans_both_nodes(run_on_cluster):
    assert sorted(re.findall(r"rank \d on \w+: \d \d", run_on_cluster("gpu-submit ranks"))) == EXPECTED_RANK_LINES


def test_torchrun_job_spans_both_nodes(run_on_cluster):
    run_on_cluster(f"cat > allreduce.py <<'END'{TORCH_PROGRAM}END")
    assert sorted(re.findall(r"rank \d on \w+: \d \d", run_on_cluster("gpu-submit allreduce 1"))) == EXPECTED_RANK_LINES


@pytest.mark.parametrize("option", ["", "--tcp"])
def test_jupyter_job_requires_its_token(run_on_cluster, start_job, wait_until, option):
    job_id = start_job("--nodelist=node1 --output=serve-%j.log", f"module load torch; gpu-serve {option} jupyter")
    log = wait_until(lambda: "is running at" in (text := run_on_cluster(f"cat serve-{job_id}.log || true")) and text)
    target, url_path = re.search(r"-L 8888:(\S+)", log)[1], re.search(r"the address in (\S+)", log)[1]
    token = run_on_cluster(f"cat {url_path}", host="node1").partition("token=")[2]
    assert token not in log

    def request_status(token, **options):
        family, address = (
            ("AF_INET", f"({target.partition(':')[0]!r}, {target.partition(':')[2]})")
            if option
            else ("AF_UNIX", repr(target))
        )
        request = f"GET /api/status?token={token} HTTP/1.0\r\nHost: localhost\r\n\r\n".encode()
        program = (
            f"from socket import *; s = socket({family}); s.connect({address}); s.send({request}); print(s.recv(12))"
        )
        return run_on_cluster(f"python3 -c {shlex.quote(program)}", host="head" if option else "node1", **options)

    assert "200" in request_status(token)
    assert "403" in request_status("wrong")
    if not option:
        assert "Permission denied" in request_status(token, user="user2", expected_status=1)


def test_gpu_submit_follows_custom_log_and_exits_with_job_failure(run_on_cluster):
    run_on_cluster(r"printf '#!/bin/sh\n#SBATCH -o own-%%j.log\necho began; exit 3\n' > own.sh")
    output = run_on_cluster("gpu-submit own.sh", expected_status=1)
    assert "began" in output
    assert "ended: FAILED" in output


def test_sigint_leaves_job_running(run_on_cluster, start_job):
    job_id = start_job("")
    output = run_on_cluster(f"timeout --signal=INT 3 gpu-submit --follow {job_id}", expected_status=124)
    assert f"gpu-submit --follow {job_id}" in output
    assert run_on_cluster(f"squeue -h -j {job_id} -o %T") == "RUNNING"


def test_gpu_shell_runs_mpi_reattaches_and_ends_its_job(lab, run_on_cluster, wait_until):
    def start_ssh_command(command):
        argv = ["ssh", "-tt", "-F", lab.ssh_config, "user1@head", f"cd /shared/work && bash -lc '{command}'"]
        return subprocess.Popen(
            argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )

    with start_ssh_command("gpu-shell -N 2") as first_session:
        try:
            job_id = wait_until(lambda: run_on_cluster("squeue -h -t R -n gpu-shell-0 -o %i"))
            second_output, _ = start_ssh_command("gpu-shell").communicate(
                "echo in $SLURM_JOB_ID with $CUDA_VISIBLE_DEVICES; exit\n", 120
            )
        finally:
            output, _ = first_session.communicate(
                "module load mpi; NCCL_P2P_DISABLE=1 gpu-mpirun python ranks.py; exit\n", 120
            )
    assert f"in {job_id} with 0" in second_output
    assert sorted(re.findall(r"rank \d on \w+: \d \d", output)) == EXPECTED_RANK_LINES
    wait_until(lambda: not run_on_cluster("squeue -h"))


def test_gpu_mpirun_refuses_to_run_on_submit_host(run_on_cluster):
    assert "gpu-shell -N 2" in run_on_cluster("gpu-mpirun true", expected_status=2)


@pytest.mark.parametrize("options", ["--nodes=3", "--time=2-00:00:00", "--gpus=9", "--ntasks=999", "--mem=9T"])
def test_unsatisfiable_job_is_rejected_at_submission(run_on_cluster, options):
    assert "submission failed" in run_on_cluster(f"sbatch {options} --wrap true", expected_status=1)
    assert run_on_cluster("squeue -h") == ""


def test_gpu_submit_shows_pending_reason(run_on_cluster, start_job):
    start_job("--gpus=h100:2")
    output = run_on_cluster("timeout --signal=INT 10 gpu-submit cards", expected_status=124)
    assert "waits (Resources): the nodes that it needs are busy" in output
