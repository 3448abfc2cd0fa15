"""These tests cover the GPU group, which has NVIDIA's real driver and two toolkits."""

import re
from pathlib import Path

import pytest

testinfra_hosts = ["gpu1"]

CUDA_SOURCE = (Path(__file__).parents[3] / "data/cudnn_version.cu").read_text()


def test_dkms_builds_driver_for_running_kernel(host):
    kernel = host.check_output("uname -r")
    assert re.search(
        rf"nvidia-current/535\.\S+, {re.escape(kernel)}, x86_64: installed", host.check_output("dkms status")
    )
    assert host.check_output("modinfo -k %s -F vermagic nvidia-current", kernel).startswith(kernel)
    assert host.exists("nvidia-smi")


def test_docker_runs_without_container_toolkit_and_run_warns(host, run_site):
    assert "Docker containers get no GPU here" in run_site("--limit=gpu1").stdout
    assert host.service("docker").is_running


@pytest.mark.parametrize(
    ("version", "expected_runtime", "expected_cudnn"), [("12.2", 12020, "89"), ("12.4", 12040, "9")]
)
def test_each_toolkit_links_its_own_cudnn(run_as_user, version, expected_runtime, expected_cudnn):
    build_command = "nvcc -arch=sm_80 a.cu -lcudnn && ./a.out && cuobjdump --list-elf a.out"
    output = run_as_user(
        "user2", f"cat > a.cu <<'END'\n{CUDA_SOURCE}END\nmodule load cuda/{version} && {build_command}"
    ).stdout
    assert output.startswith(f"CUDA {expected_runtime} cuDNN {expected_cudnn}")
    assert "sm_80" in output


def test_first_toolkit_is_default_and_shadows_no_system_tool(run_as_user):
    find_tools_command = "command -v gcc g++ ld python3 openssl"
    assert "release 12.2" in run_as_user("user2", "module load cuda && nvcc --version").stdout
    assert (
        run_as_user("user2", f"module load cuda && {find_tools_command}").stdout
        == run_as_user("user2", find_tools_command).stdout
    )
