"""The checks that compute: CUDA, NCCL, Docker, environments and images."""

import os
import subprocess

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._diagnostics import compute, software
from ansible_collections.gpufleet.stack.plugins.module_utils._diagnostics.checks import CannotCheckError
from ansible_collections.gpufleet.stack.plugins.module_utils._diagnostics.context import DiagnosticImage
from tests.unit.host.facts.fake_hardware import add_executable

BUSY = "<processes><process_info><type>C</type></process_info></processes>"
MIG = "<mig_mode><current_mig>Enabled</current_mig><pending_mig>Enabled</pending_mig></mig_mode>"
SUMMARY = {"python": "3.12.4", "needs_gpu": True}
TORCH = {"name": "torch 2.8.0", "on_gpu": True}


@pytest.fixture
def workloads(gpu_host, monkeypatch):
    """The Popen options of each workload that the test starts."""
    start_process, workloads = subprocess.Popen, []

    def record_process(argv, **options):
        if "CUDA_VISIBLE_DEVICES" in options["env"]:
            workloads.append(options)
        return start_process(argv, **options)

    with monkeypatch.context() as patch:
        patch.setattr(subprocess, "Popen", record_process)
        yield workloads


def list_devices(workloads):
    return [options["env"]["CUDA_VISIBLE_DEVICES"] for options in workloads]


def test_check_cuda_runs_unprivileged_and_skips_busy_gpu(gpu_host, fake_host, workloads):
    fake_host.write_files({"/dev/nvidiactl": "", "/dev/nvidia-uvm": ""})
    os.chown("/dev/nvidiactl", 0, 44)
    gpu_host.set_gpus(BUSY, "")
    gpu_host.assert_checks(compute.check_cuda, [("unchecked", "GPU 0 is in use"), ("passed", "on GPU 1.")])
    assert list_devices(workloads) == ["GPU-1"]
    assert (workloads[0]["user"], workloads[0]["extra_groups"]) == (65534, [44, 65534])
    assert not os.path.exists(workloads[0]["env"]["HOME"])


def test_check_cuda_warns_about_missing_uvm_device(gpu_host, fake_host):
    fake_host.write_files({"/dev/nvidiactl": ""})
    gpu_host.assert_checks(compute.check_cuda, [("warning", "/dev/nvidia-uvm was missing"), ("passed", "GPUs 0, 1")])


def test_check_cuda_launches_on_each_mig_instance(gpu_host, fake_host, workloads):
    gpu_host.set_gpus(MIG, MIG)
    fake_host.add_command("nvidia-smi --query-gpu", "0, GPU-0, Enabled, Enabled, Enabled, 400, 100, 400\n")
    instances = "".join(f"  MIG 3g.20gb     Device  {index}: (UUID: MIG-{index})\n" for index in range(2))
    fake_host.add_command("nvidia-smi -L", f"GPU 0: NVIDIA A100 (UUID: GPU-0)\n{instances}")
    gpu_host.assert_checks(compute.check_cuda, [("failed", "GPU 1 has MIG on and no instance"), ("passed", "GPU 0.")])
    assert list_devices(workloads) == ["MIG-0", "MIG-1"]


@pytest.mark.parametrize(
    ("error", "expected_fix"),
    [
        ("cuInit gives error 802 (CUDA_ERROR_SYSTEM_NOT_READY)", "Start Fabric Manager"),
        ("libcuda.so.1: cannot open shared object file", "run ldconfig"),
        ("1 of 65536 results are wrong", "have the vendor test the GPU"),
    ],
)
def test_check_cuda_selects_fix_by_error(gpu_host, error, expected_fix):
    gpu_host.add_program(".* launch", {"error": error})
    gpu_host.assert_checks(compute.check_cuda, [("failed", expected_fix)] * 2)


def test_check_cuda_requires_account_for_workloads(gpu_host):
    with pytest.raises(CannotCheckError, match="no account user9"):
        list(compute.check_cuda(gpu_host.create_context(owner="user9")))


def test_check_nccl_uses_idle_gpus_and_library_of_prefix(gpu_host, fake_host, workloads):
    fake_host.write_files({"/sw/x86_64/cuda/12.8/lib64/libnccl.so.2": ""})
    gpu_host.set_gpus("", BUSY, MIG, "")
    gpu_host.assert_checks(compute.check_nccl, [("passed", "GPUs 0, 3"), ("unchecked", "skipped GPU 1,")], prefix="/sw")
    assert list_devices(workloads) == ["GPU-0,GPU-3"]
    assert "/usr/bin/python3 -I - reduce /sw/x86_64/cuda/12.8/lib64/libnccl.so.2" in fake_host.commands


def test_check_nccl_quotes_nccl_warning(gpu_host):
    gpu_host.add_program(".* reduce", {"error": "error 2"}, log="node1:1:1 [0] NCCL WARN No space left on device")
    gpu_host.assert_checks(compute.check_nccl, [("failed", "error 2, after: No space left on device")])


@pytest.mark.parametrize(
    ("gpus", "expected_reason"),
    [((BUSY, BUSY), "every GPU is in use"), ((BUSY, ""), "two idle GPUs"), ((MIG, MIG), "across MIG instances")],
)
def test_check_nccl_requires_two_idle_gpus(gpu_host, gpus, expected_reason):
    gpu_host.set_gpus(*gpus)
    with pytest.raises(CannotCheckError, match=expected_reason):
        list(compute.check_nccl(gpu_host.create_context()))


@pytest.mark.parametrize(
    ("results", "options", "expected"),
    [
        ([TORCH, SUMMARY], {}, ("passed", "train: torch 2.8.0 computed on the GPU")),
        ([TORCH | {"is_cpu_only": True}, SUMMARY], {}, ("warning", "built without CUDA")),
        ([TORCH | {"error": "no kernel image"}, SUMMARY], {}, ("failed", "on the GPU: no kernel image")),
        ([SUMMARY | {"needs_gpu": False}], {}, ("passed", "Python 3.12.4 runs")),
        ([], {"status": 1, "stderr": "unknown module"}, ("failed", "train does not run: unknown module")),
        ([], {"status": 99}, ("unchecked", "has no Python")),
    ],
)
def test_check_envs_evaluates_program_output(gpu_host, results, options, expected):
    gpu_host.add_program("bash -c .* /sw train python - GPU-0 300$", *results, **options)
    gpu_host.assert_checks(software.check_envs, [expected], prefix="/sw", envs=("train",))


def test_check_envs_uses_cpu_if_all_gpus_are_busy(gpu_host):
    gpu_host.set_gpus(BUSY, BUSY)
    gpu_host.add_program("bash -c .* cpu 300$", TORCH | {"on_gpu": False}, SUMMARY)
    expected = [("passed", "computed on the CPU"), ("unchecked", "not tested on a GPU: every GPU is in use")]
    gpu_host.assert_checks(software.check_envs, expected, envs=("train",))


def test_check_images_gives_gpu_only_to_images_that_use_one(gpu_host, workloads):
    gpu_host.add_program("bash -c .* image-exec sh -c", SUMMARY | {"needs_gpu": False})
    images = (DiagnosticImage("gpu/1", "image-exec"), DiagnosticImage("cpu/1", "image-exec", uses_gpu=False))
    gpu_host.assert_checks(software.check_images, [("passed", "gpu/1"), ("passed", "cpu/1")], images=images)
    assert list_devices(workloads) == ["GPU-0", ""]


def test_check_docker_passes_gpu_only_with_container_toolkit(gpu_host, fake_host):
    fake_host.add_command("docker version", "28.4.0\n")
    gpu_host.add_program("docker run", TORCH | {"on_gpu": False}, SUMMARY)
    gpu_host.add_program("docker run .*--gpus=device=GPU-0 pytorch ", TORCH, SUMMARY)
    daemon_check, config = ("passed", "Docker 28.4.0 responds"), {"docker": True, "docker_images": ("pytorch",)}
    expected = [daemon_check, ("passed", "on the CPU"), ("unchecked", "lacks NVIDIA's Container Toolkit")]
    gpu_host.assert_checks(software.check_docker, expected, **config)
    add_executable(fake_host, "/usr/bin/nvidia-container-runtime-hook")
    gpu_host.assert_checks(software.check_docker, [daemon_check, ("passed", "on the GPU")], **config)


@pytest.mark.parametrize(("state", "expected_message"), [("failed", "has failed"), ("active", "not respond: denied")])
def test_check_docker_reports_broken_daemon(gpu_host, fake_host, state, expected_message):
    fake_host.add_command("systemctl is-active", state)
    fake_host.add_command("docker version", stderr="denied", status=1)
    gpu_host.assert_checks(software.check_docker, [("failed", expected_message)], docker=True)


def test_check_docker_does_not_activate_stopped_daemon(gpu_host, fake_host):
    fake_host.add_command("systemctl is-active docker$", "inactive\n", status=3)
    fake_host.add_command("systemctl is-active docker.socket", "active\n")
    with pytest.raises(CannotCheckError, match="is stopped"):
        list(software.check_docker(gpu_host.create_context(docker=True)))
    assert not any(command.startswith("docker") for command in fake_host.commands)


def test_check_cdi_compares_specs_with_loaded_driver(gpu_host, fake_host):
    spec = "kind: nvidia.com/gpu\ncontainerEdits:\n  mounts:\n  - hostPath: /usr/lib64/libcuda.so.{}\n"
    fake_host.write_files(
        {"/etc/cdi/old.yaml": spec.format("535.54.03"), "/var/run/cdi/nvidia.yaml": spec.format("580.178.04")}
    )
    gpu_host.assert_checks(software.check_cdi, [("failed", "/etc/cdi/old.yaml"), ("passed", "/run/cdi/nvidia.yaml")])
