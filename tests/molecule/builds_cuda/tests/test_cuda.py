"""These tests compile CUDA code on a login node without a GPU, for the GPUs of another group."""

import re
import shlex

import pytest

from tests.molecule._shared import projects

testinfra_hosts = ["login1"]

ALLREDUCE_PROGRAM = """
import horovod.tensorflow as hvd, tensorflow as tf
hvd.init()
total = hvd.allreduce(tf.constant([1.0, 10.0]) * (hvd.rank() + 1), op=hvd.Sum)
print(f"rank {hvd.rank()} of {hvd.size()}: {total.numpy().tolist()}, NCCL {bool(hvd.nccl_built())}")
"""


@pytest.fixture
def run_in_environment(run_as_user):
    return lambda env, script: run_as_user("admin", f". ~/gpufleet/init.sh; module load {env}; {script}").stdout


def list_cubin_architectures(run_in_environment, env, pattern):
    listing = run_in_environment(
        env, f"cuobjdump --list-elf ~/gpufleet/*/envs/{env}/lib/python3.11/site-packages/{pattern}"
    )
    return set(re.findall(r"sm_\d+", listing))


def test_horovod_allreduce_spans_two_mpi_ranks(run_in_environment):
    output = run_in_environment("hvd", f"mpirun --oversubscribe -np 2 python -c {shlex.quote(ALLREDUCE_PROGRAM)}")
    assert sorted(re.findall("rank .*?NCCL True", output)) == [
        f"rank {rank} of 2: [3.0, 30.0], NCCL True" for rank in (0, 1)
    ]


def test_horovod_kernels_match_group_gpu(run_in_environment):
    assert list_cubin_architectures(run_in_environment, "hvd", "horovod/tensorflow/mpi_lib*.so") == {"sm_80"}


def test_cuda_extension_is_built_for_group_gpu(fleet, run_in_environment, tmp_path):
    build = {"name": "saxpy", "archive": projects.build_project_archive("saxpy", tmp_path), "targets": ["a100"]}
    env = {"name": "saxpy", "python": "3.11", "builds": ["saxpy"], "targets": ["a100"]}
    fleet.extra_vars = {"more_builds": [build], "more_envs": [env]}
    result = fleet.apply()
    assert result.ok, result
    assert list_cubin_architectures(run_in_environment, "saxpy", "saxpy*.so") == {"sm_80"}
    assert run_in_environment("saxpy", "python -c 'import saxpy; print(saxpy.cuda)'") == "12040\n"


def test_wheel_without_kernels_for_group_gpu_is_rejected(fleet):
    fleet.extra_vars["more_builds"][0]["environment"] = {"CUDAARCHS": "70-real"}
    assert "none for capability 8.0" in fleet.apply().hosts["login1"].error
