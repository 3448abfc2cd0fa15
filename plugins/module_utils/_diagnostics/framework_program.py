"""A standalone script, piped to the Python of an environment or an image, that computes with each framework in it.

    DEVICE SECONDS      DEVICE is the UUID of a GPU or a MIG instance, or `cpu`

The matrix product exercises cuBLAS, and the convolution cuDNN. The script must run on Python 3.6.
"""

import importlib
import importlib.util
import json
import os
import platform
import signal
import sys
from typing import Any

RESULT_PREFIX = "gpufleet-answer "
_MATRIX_SIZE = 64
# The element sums of a square matrix of ones times itself, and of its convolution with a 3 x 3 kernel of ones.
_EXPECTED_SUMS = [_MATRIX_SIZE**3, 9 * (_MATRIX_SIZE - 2) ** 2]


class CpuOnlyError(Exception):
    """The framework was built without CUDA."""


def _compute_with_torch(torch: Any, on_gpu: bool) -> Any:
    if on_gpu and not torch.version.cuda:
        raise CpuOnlyError
    ones = torch.ones(_MATRIX_SIZE, _MATRIX_SIZE, device="cuda" if on_gpu else "cpu")
    return ones @ ones, torch.nn.functional.conv2d(ones[None, None], ones[None, None, :3, :3])


def _compute_with_tensorflow(tensorflow: Any, on_gpu: bool) -> Any:
    if on_gpu and not tensorflow.test.is_built_with_cuda():
        raise CpuOnlyError
    if not tensorflow.executing_eagerly():
        tensorflow.compat.v1.enable_eager_execution()
    if on_gpu and not tensorflow.config.experimental.list_physical_devices("GPU"):  # it would fall back to the CPU
        raise RuntimeError("TensorFlow cannot load the CUDA libraries, or finds no GPU")
    tensorflow.config.set_soft_device_placement(False)
    with tensorflow.device("/GPU:0" if on_gpu else "/CPU:0"):
        ones = tensorflow.ones((_MATRIX_SIZE, _MATRIX_SIZE))
        convolution = tensorflow.nn.conv2d(ones[None, :, :, None], ones[:3, :3, None, None], [1, 1, 1, 1], "VALID")
        return (ones @ ones).numpy(), convolution.numpy()


def _compute_with_jax(jax: Any, on_gpu: bool) -> Any:
    ones = jax.device_put(jax.numpy.ones((_MATRIX_SIZE, _MATRIX_SIZE)), jax.devices("gpu" if on_gpu else "cpu")[0])
    return ones @ ones, jax.lax.conv(ones[None, None], ones[None, None, :3, :3], (1, 1), "VALID")


def _compute_with_array_library(library: Any, on_gpu: bool) -> Any:
    ones = library.ones((_MATRIX_SIZE, _MATRIX_SIZE))
    return [ones @ ones]


def _check_framework(name: str, operation: Any, on_gpu: bool) -> None:
    report = {"name": name, "on_gpu": on_gpu}
    try:
        library = importlib.import_module(name)
        report["name"] = f"{name} {library.__version__}"
        sums = [round(float(result.sum())) for result in operation(library, on_gpu)]
        if sums != _EXPECTED_SUMS[: len(sums)]:
            report["error"] = f"wrong results: expected the sums {_EXPECTED_SUMS[: len(sums)]}, got {sums}"
    except CpuOnlyError:
        report["is_cpu_only"] = True
    except Exception as error:
        report["error"] = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
    _print_result(**report)


def _check_framework_in_subprocess(name: str, operation: Any, on_gpu: bool, timeout_seconds: int) -> None:
    """Call `_check_framework` in a child process, since frameworks load conflicting libraries and may crash."""
    child_pid = os.fork()
    if not child_pid:
        signal.alarm(timeout_seconds)  # in a container, nothing else would terminate it
        _check_framework(name, operation, on_gpu)
        os._exit(0)
    status = os.waitpid(child_pid, 0)[1]
    if status:
        cause = signal.Signals(os.WTERMSIG(status)).name if os.WIFSIGNALED(status) else "an error"
        _print_result(name=name, on_gpu=on_gpu, error=f"the process ended with {cause}")


def _print_result(**values: Any) -> None:
    print(f"\n{RESULT_PREFIX}{json.dumps(values)}", flush=True)


def main(device: str, timeout_seconds: str) -> None:
    """Print a result for each installed framework on `device`, allowing each `timeout_seconds`, and then a summary."""
    os.environ.update(TF_FORCE_GPU_ALLOW_GROWTH="true", XLA_PYTHON_CLIENT_PREALLOCATE="false")
    frameworks = {"torch": _compute_with_torch, "tensorflow": _compute_with_tensorflow, "jax": _compute_with_jax}
    on_gpu = device != "cpu"
    if on_gpu:
        frameworks["cupy"] = _compute_with_array_library
        os.environ.update(CUDA_VISIBLE_DEVICES=device)  # a module or a container may have changed it
    else:
        os.environ.update(CUDA_VISIBLE_DEVICES="", JAX_PLATFORMS="cpu")
    installed_names = [name for name in frameworks if importlib.util.find_spec(name)]
    for name in installed_names:
        _check_framework_in_subprocess(name, frameworks[name], on_gpu, int(timeout_seconds))
    if not installed_names and importlib.util.find_spec("numpy"):
        _check_framework_in_subprocess("numpy", _compute_with_array_library, False, int(timeout_seconds))
    needs_gpu = bool(installed_names or importlib.util.find_spec("cupy"))
    _print_result(python=platform.python_version(), needs_gpu=needs_gpu)


if __name__ == "__main__":
    main(*sys.argv[1:])
