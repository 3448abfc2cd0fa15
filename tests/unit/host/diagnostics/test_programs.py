"""The doctor's two standalone programs, against fake NVIDIA libraries and frameworks, and ptxas if it is installed."""

import ctypes
import inspect
import os
import runpy
import shutil
import subprocess
import sys
import time
from types import SimpleNamespace
from unittest import mock

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._diagnostics import (
    compute,
    cuda_program,
    framework_program,
)
from ansible_collections.gpufleet.stack.plugins.module_utils._utils import process
from tests.harness import libraries

NCCL = "libnccl.so.2"


@pytest.fixture(scope="module")
def library_directory(tmp_path_factory):
    return libraries.compile_fake_libraries(tmp_path_factory.mktemp("libraries"))[0].parent


def build_variables(fault_directory, gpu_count):
    devices = ",".join(f"GPU-{index}" for index in range(gpu_count))
    return {"LAB_FAULTS": str(fault_directory), "LAB_ADDRESS": "127.0.0.1", "CUDA_VISIBLE_DEVICES": devices}


def read_results(capsys):
    return compute.parse_program_results(process.CommandResult(0, capsys.readouterr().out))


@pytest.fixture
def run_program(library_directory, tmp_path):
    """Return a function that pipes a program to a new Python, as the doctor does."""

    def run_program(*arguments, program=cuda_program):
        variables = build_variables(tmp_path, 1) | {"LD_LIBRARY_PATH": str(library_directory)}
        argv, source = [sys.executable, "-S", "-", *arguments], inspect.getsource(program)
        result = process.run_command(argv, 120, stdin=source, environment_variables=variables, cwd=tmp_path)
        return compute.parse_program_results(result)

    return run_program


@pytest.fixture
def call_cuda_program(library_directory, tmp_path, monkeypatch, capsys):
    """Return a function that runs a command of the CUDA program in this process."""
    load_library = ctypes.CDLL
    monkeypatch.setattr(ctypes, "CDLL", lambda name: load_library(library_directory / name))

    def call_cuda_program(*arguments, gpu_count=1):
        monkeypatch.setattr(sys, "argv", ["-", *arguments])
        with mock.patch.dict(os.environ, build_variables(tmp_path, gpu_count)):
            runpy.run_path(cuda_program.__file__, run_name="__main__")
        return read_results(capsys)

    return call_cuda_program


@pytest.mark.parametrize("target", ["sm_75", "sm_90"])
def test_ptxas_assembles_kernel(tmp_path, target):
    if not (ptxas := shutil.which("ptxas")):
        pytest.skip("ptxas is not installed")
    (tmp_path / "kernel.ptx").write_bytes(cuda_program.PTX)
    subprocess.run([ptxas, "--warning-as-error", f"--gpu-name={target}", "kernel.ptx"], cwd=tmp_path, check=True)
    assert b".text.squares" in (tmp_path / "elf.o").read_bytes()


def test_launch_verifies_every_element(call_cuda_program, tmp_path):
    assert call_cuda_program("launch") == [{"dma_buf": True}]
    (tmp_path / "wrong-result").touch()
    assert call_cuda_program("launch") == [{"error": "1 of 65536 results are wrong"}]


def test_launch_names_failed_call(call_cuda_program, tmp_path):
    (tmp_path / "cuda-error").write_text("802")
    assert call_cuda_program("launch") == [{"error": "cuInit gives error 802 (CUDA_ERROR_SYSTEM_NOT_READY)"}]


def test_reduce_verifies_sum_across_gpus(call_cuda_program, tmp_path):
    assert call_cuda_program("reduce", NCCL, gpu_count=8) == [{}]
    assert "libmissing.so" in call_cuda_program("reduce", "libmissing.so", gpu_count=2)[0]["error"]
    (tmp_path / "wrong-result").touch()
    assert "wrong" in call_cuda_program("reduce", NCCL, gpu_count=2)[0]["error"]


def test_offer_waits_for_exactly_one_join(run_program, call_cuda_program):
    (offer,) = run_program("offer", NCCL, "120")
    assert call_cuda_program("join", NCCL, offer["token"]) == [{}]
    assert "error 2" in run_program("join", NCCL, offer["token"])[0]["error"]


def test_offer_exits_at_timeout(run_program):
    (offer,) = run_program("offer", NCCL, "3")
    time.sleep(4)
    assert "error 2" in run_program("join", NCCL, offer["token"])[0]["error"]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import os; os.abort()", {"error": "the process ended with SIGABRT"}),
        ("import time; time.sleep(60)", {"error": "the process ended with SIGALRM"}),
        ("raise ImportError('libcudnn.so.9:\\n missing')", {"error": "ImportError: libcudnn.so.9: missing"}),
        ("__version__ = '1'\nclass version: cuda = None", {"is_cpu_only": True}),
    ],
)
def test_framework_program_distinguishes_failures(run_program, tmp_path, source, expected):
    (tmp_path / "torch.py").write_text(source)
    result, summary = run_program("GPU-0", "3", program=framework_program)
    assert expected.items() <= result.items()
    assert summary["needs_gpu"]


class FakeMatrix:
    """A square matrix whose elements all have one value."""

    def __init__(self, size, value):
        self.size, self.value = size, value

    def __matmul__(self, other):
        return FakeMatrix(self.size, self.size * self.value * other.value)

    def sum(self):
        return self.size**2 * self.value


def build_array_library(value=1):
    return SimpleNamespace(__version__="1", ones=lambda shape: FakeMatrix(shape[0], value))


def build_tensorflow(has_cuda):
    tensorflow = mock.Mock(__version__="1")
    tensorflow.test.is_built_with_cuda.return_value = has_cuda
    tensorflow.config.experimental.list_physical_devices.return_value = []
    return tensorflow


@pytest.mark.parametrize(
    ("modules", "device", "expected_results", "needs_gpu"),
    [
        ({}, "GPU-0", [], False),
        ({"numpy": build_array_library()}, "GPU-0", [{"name": "numpy 1", "on_gpu": False}], False),
        ({"cupy": build_array_library()}, "cpu", [], True),
        ({"cupy": build_array_library(), "numpy": None}, "GPU-0", [{"name": "cupy 1", "on_gpu": True}], True),
        (
            {"cupy": build_array_library(0)},
            "GPU-0",
            [{"name": "cupy 1", "on_gpu": True, "error": "wrong results: expected the sums [262144], got [0]"}],
            True,
        ),
        (
            {"tensorflow": build_tensorflow(has_cuda=False)},
            "GPU-0",
            [{"name": "tensorflow 1", "on_gpu": True, "is_cpu_only": True}],
            True,
        ),
        (
            {"tensorflow": build_tensorflow(has_cuda=True)},
            "GPU-0",
            [
                {
                    "name": "tensorflow 1",
                    "on_gpu": True,
                    "error": "RuntimeError: TensorFlow cannot load the CUDA libraries, or finds no GPU",
                }
            ],
            True,
        ),
    ],
)
def test_framework_program_selects_frameworks_for_device(
    monkeypatch, capsys, modules, device, expected_results, needs_gpu
):
    def check_in_process(name, operation, on_gpu, timeout_seconds):
        framework_program._check_framework(name, operation, on_gpu)

    importlib = SimpleNamespace(import_module=modules.get, util=SimpleNamespace(find_spec=modules.__contains__))
    monkeypatch.setattr(framework_program, "importlib", importlib)
    monkeypatch.setattr(framework_program, "_check_framework_in_subprocess", check_in_process)
    with mock.patch.dict(os.environ):
        framework_program.main(device, "60")
        assert os.environ["CUDA_VISIBLE_DEVICES"] == device.removeprefix("cpu")
    *results, summary = read_results(capsys)
    assert (results, summary["needs_gpu"]) == (expected_results, needs_gpu)
