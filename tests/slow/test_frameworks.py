"""These tests lock the real frameworks for GPUs that the local machine lacks, and run them on its CPU."""

import pytest

import gpufleet

H100_TARGET = {"name": "h100", "gpus": ["H100"], "driver": "580"}


@pytest.fixture
def apply_variables(write_inventory, prefix):
    """Return a function that applies `variables` and asserts idempotence.

    Each test has a private cache, so that the disk holds one framework at a time.
    """

    def apply_twice(**variables):
        (prefix / "cache").unlink()
        result = gpufleet.apply(write_inventory(targets=H100_TARGET, **variables))
        assert result.ok, result.errors or result.hosts["localhost"].error
        assert gpufleet.apply(write_inventory()).hosts["localhost"].changes == ()

    return apply_twice


def test_tensorflow_with_cuda_computes_on_cpu(apply_variables, prefix, run_with_modules):
    apply_variables(envs={"name": "test-tf", "python": "3.12", "pip": "tensorflow[and-cuda]"})
    program = (
        "import sys, tensorflow as tf, nvidia.cudnn; ones = tf.ones([100, 100]);"
        "print(sys.version_info[:2], tf.test.is_built_with_cuda(), float(tf.reduce_sum(ones @ ones)))"
    )
    assert (
        run_with_modules(prefix, f"module load test-tf; python -c '{program}' 2>/dev/null")
        == "(3, 12) True 1000000.0\n"
    )


def test_torch_installs_from_requirements_file(apply_variables, write_inventory, prefix, run_with_modules):
    lines = ["--extra-index-url https://download.pytorch.org/whl/cu128", "torch==2.8.0+cu128", "numpy"]
    (write_inventory() / "requirements.txt").write_text("\r\n".join(lines))
    apply_variables(envs={"name": "torch/2.8", "kind": "venv", "file": "requirements.txt"})
    program = (
        "import torch; x = torch.full([3], 2.0, requires_grad=True); (x * x).sum().backward();"
        'print(torch.__version__, "sm_90" in torch._C._cuda_getArchFlags(), x.grad.tolist())'
    )
    assert (
        run_with_modules(prefix, f"module load torch/2.8; python -c '{program}'")
        == "2.8.0+cu128 True [4.0, 4.0, 4.0]\n"
    )


def test_environment_module_loads_its_toolkit(apply_variables, prefix, run_with_modules):
    apply_variables(cuda={"version": "12.4"}, envs={"name": "kernels", "python": "3.12", "cuda": "12.4"})
    assert "release 12.4" in run_with_modules(prefix, "module load kernels; nvcc --version")
    run_with_modules(prefix, "module load kernels; python -c 'import ctypes; ctypes.CDLL(\"libcublas.so.12\")'")
