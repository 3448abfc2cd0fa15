"""This test runs the doctor's framework check with the real frameworks, on a machine without a GPU."""

import inspect
import shutil
import subprocess
import sys

import pytest
from uv import find_uv_bin

from ansible_collections.gpufleet.stack.plugins.module_utils._diagnostics import compute, framework_program
from ansible_collections.gpufleet.stack.plugins.module_utils._utils import process

UV = (find_uv_bin(), "--quiet", "--system-certs")


@pytest.mark.parametrize("requirement", ["torch==2.8.0", "tensorflow", "jax"])
def test_framework_check_computes_on_cpu_and_fails_for_missing_gpu(tmp_path, requirement):
    def run_check(device):
        argv = [str(tmp_path / "venv/bin/python"), "-", device, "900"]
        command_result = process.run_command(argv, 1000, stdin=inspect.getsource(framework_program), cwd=tmp_path)
        return compute.parse_program_results(command_result)[0]

    subprocess.run([*UV, "venv", "--python", sys.executable, tmp_path / "venv"], check=True)
    subprocess.run([*UV, "pip", "install", "--python", tmp_path / "venv", requirement], check=True)
    cpu_result, gpu_result = run_check("cpu"), run_check("GPU-00000000-0000-0000-0000-000000000000")
    shutil.rmtree(tmp_path / "venv")

    assert cpu_result.keys() == {"name", "on_gpu"}, cpu_result
    assert cpu_result["name"].startswith(requirement.replace("==", " "))
    assert any(word in gpu_result["error"] for word in ("NVIDIA", "GPU", "gpu")), gpu_result
