"""A standalone script, piped to a host's Python, that computes on the visible GPUs through the CUDA and NCCL C APIs.

    launch                  runs a kernel
    reduce LIBRARY          runs an all-reduce across the GPUs
    offer LIBRARY SECONDS   prints an NCCL unique id, and waits in the background for an all-reduce with a second host
    join LIBRARY TOKEN      runs the all-reduce with the host that printed TOKEN

It must run on Python 3.6, which is python3 on some systems.
"""

import ctypes
import json
import os
import signal
import sys
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any, Callable, Dict, List, Sequence  # noqa: UP035

RESULT_PREFIX = "gpufleet-answer "
# out[i] = i * i. The driver compiles it for any GPU from Kepler on.
PTX = b"""
.version 3.2
.target sm_30
.address_size 64
.visible .entry squares(.param .u64 out)
{
    .reg .u32 %i, %block, %width, %square;
    .reg .u64 %base, %offset;
    mov.u32 %i, %tid.x;
    mov.u32 %block, %ctaid.x;
    mov.u32 %width, %ntid.x;
    mad.lo.u32 %i, %block, %width, %i;
    mul.lo.u32 %square, %i, %i;
    ld.param.u64 %base, [out];
    cvta.to.global.u64 %base, %base;
    mul.wide.u32 %offset, %i, 4;
    add.u64 %base, %base, %offset;
    st.global.u32 [%base], %square;
    ret;
}
"""
_BLOCK_COUNT = _THREADS_PER_BLOCK = 256
_ELEMENT_COUNT = _BLOCK_COUNT * _THREADS_PER_BLOCK
_BUFFER_SIZE = c_size_t(4 * _ELEMENT_COUNT)
_DMA_BUF_ATTRIBUTE = 124  # CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED
_NCCL_UINT32, _NCCL_SUM = 3, 0  # ncclUint32 and ncclSum


class LibraryCallError(Exception):
    """A CUDA or NCCL call failed, or computed a wrong result."""


class NcclUniqueId(ctypes.Structure):
    """NCCL's ncclUniqueId, which identifies a communicator across hosts."""

    _fields_ = (("internal", ctypes.c_ubyte * 128),)


class CudaDriverApi:
    """The initialized libcuda. Calling it calls the named function, and raises LibraryCallError on failure."""

    def __init__(self) -> None:
        self.library = ctypes.CDLL("libcuda.so.1")
        self("cuInit", 0)

    def __call__(self, name: str, *arguments: Any) -> None:
        status = getattr(self.library, name)(*arguments)
        if status:
            error_name = c_char_p()
            self.library.cuGetErrorName(status, byref(error_name))
            raise LibraryCallError(f"{name} gives error {status} ({(error_name.value or b'unknown').decode()})")

    def count_devices(self) -> int:
        """Return the number of visible devices."""
        count = c_int()
        self("cuDeviceGetCount", byref(count))
        return count.value


class NcclApi:
    """The NCCL library at `path`. Calling it calls the named function, and raises LibraryCallError on failure."""

    def __init__(self, path: str) -> None:
        self.library = ctypes.CDLL(path)
        self.library.ncclGetErrorString.restype = c_char_p

    def __call__(self, name: str, *arguments: Any) -> None:
        status = getattr(self.library, name)(*arguments)
        if status:
            raise LibraryCallError(f"{name} gives error {status} ({self.library.ncclGetErrorString(status).decode()})")


class CudaDevice:
    """A device with its primary context, which NCCL uses too, and a buffer that is filled with one value."""

    def __init__(self, cuda: CudaDriverApi, ordinal: int, value: int) -> None:
        self.cuda, self.device, self.context, self.buffer = cuda, c_int(), c_void_p(), c_uint64()
        cuda("cuDeviceGet", byref(self.device), ordinal)
        cuda("cuDevicePrimaryCtxRetain", byref(self.context), self.device)
        cuda("cuCtxSetCurrent", self.context)
        cuda("cuMemAlloc_v2", byref(self.buffer), _BUFFER_SIZE)
        cuda("cuMemsetD32_v2", self.buffer, c_uint(value), c_size_t(_ELEMENT_COUNT))
        cuda("cuCtxSynchronize")

    def verify_buffer(self, expected_values: List[int]) -> None:  # noqa: UP006
        """Raise LibraryCallError unless the buffer contains `expected_values`."""
        actual_values = (c_uint * _ELEMENT_COUNT)()
        self.cuda("cuCtxSetCurrent", self.context)
        self.cuda("cuCtxSynchronize")
        self.cuda("cuMemcpyDtoH_v2", actual_values, self.buffer, _BUFFER_SIZE)
        mismatch_count = sum(actual != expected for actual, expected in zip(actual_values, expected_values))
        if mismatch_count:
            raise LibraryCallError(f"{mismatch_count} of {_ELEMENT_COUNT} results are wrong")

    def has_attribute(self, attribute: int) -> bool:
        """Return whether the CUdevice_attribute `attribute` is nonzero."""
        value = c_int()  # stays 0 if the driver is too old to know the attribute
        self.cuda.library.cuDeviceGetAttribute(byref(value), attribute, self.device)
        return bool(value.value)


def launch_kernel() -> None:
    """Run the PTX kernel on the first device, verify its output, and print whether the device supports DMA-BUF."""
    cuda, module, kernel = CudaDriverApi(), c_void_p(), c_void_p()
    gpu = CudaDevice(cuda, 0, 0)
    cuda("cuModuleLoadData", byref(module), PTX)
    cuda("cuModuleGetFunction", byref(kernel), module, b"squares")
    parameters = (c_void_p * 1)(ctypes.addressof(gpu.buffer))
    cuda("cuLaunchKernel", kernel, _BLOCK_COUNT, 1, 1, _THREADS_PER_BLOCK, 1, 1, 0, None, parameters, None)
    gpu.verify_buffer([index * index for index in range(_ELEMENT_COUNT)])
    _print_result(dma_buf=gpu.has_attribute(_DMA_BUF_ATTRIBUTE))


def run_local_all_reduce(library: str) -> None:
    """Verify an all-reduce across all visible devices with the NCCL `library`."""
    cuda, nccl = CudaDriverApi(), NcclApi(library)
    gpus = [CudaDevice(cuda, rank, rank + 1) for rank in range(cuda.count_devices())]
    communicators = (c_void_p * len(gpus))()
    nccl("ncclCommInitAll", communicators, len(gpus), None)
    _verify_all_reduce(nccl, gpus, [c_void_p(handle) for handle in communicators], len(gpus))
    _print_result()


def start_collective(library: str, timeout_seconds: str) -> None:
    """Fork rank 0 of a two-host all-reduce with `library`. It prints its unique id, and waits for `timeout_seconds`."""
    if os.fork():
        return
    signal.alarm(int(timeout_seconds))  # terminates the process if no host joins
    gpu, nccl, unique_id = CudaDevice(CudaDriverApi(), 0, 1), NcclApi(library), NcclUniqueId()
    nccl("ncclGetUniqueId", byref(unique_id))
    _print_result(token=bytes(unique_id).hex())
    for descriptor in range(3):  # the caller waits until these pipes are closed
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    _run_two_host_all_reduce(nccl, gpu, unique_id, 0)


def join_collective(library: str, unique_id_hex: str) -> None:
    """Run rank 1 of the two-host all-reduce `unique_id_hex` with the NCCL `library`."""
    unique_id = NcclUniqueId.from_buffer_copy(bytes.fromhex(unique_id_hex))
    _run_two_host_all_reduce(NcclApi(library), CudaDevice(CudaDriverApi(), 0, 2), unique_id, 1)
    _print_result()


def _run_two_host_all_reduce(nccl: NcclApi, gpu: CudaDevice, unique_id: NcclUniqueId, rank: int) -> None:
    communicator = c_void_p()
    nccl("ncclCommInitRank", byref(communicator), 2, unique_id, rank)
    _verify_all_reduce(nccl, [gpu], [communicator], 2)


def _verify_all_reduce(
    nccl: NcclApi, gpus: Sequence[CudaDevice], communicators: Sequence[c_void_p], rank_count: int
) -> None:
    """Sum the buffers of `rank_count` ranks, of which `gpus` are local. Each buffer holds its rank plus one."""
    element_count = c_size_t(_ELEMENT_COUNT)
    nccl("ncclGroupStart")
    for gpu, communicator in zip(gpus, communicators):
        nccl("ncclAllReduce", gpu.buffer, gpu.buffer, element_count, _NCCL_UINT32, _NCCL_SUM, communicator, None)
    nccl("ncclGroupEnd")
    for gpu in gpus:
        gpu.verify_buffer([rank_count * (rank_count + 1) // 2] * _ELEMENT_COUNT)
    for communicator in communicators:
        nccl("ncclCommDestroy", communicator)


def _print_result(**values: Any) -> None:
    print(f"\n{RESULT_PREFIX}{json.dumps(values)}", flush=True)


if __name__ == "__main__":
    commands: Dict[str, Callable[..., None]] = {  # noqa: UP006
        "launch": launch_kernel,
        "reduce": run_local_all_reduce,
        "offer": start_collective,
        "join": join_collective,
    }
    try:
        commands[sys.argv[1]](*sys.argv[2:])
    except (LibraryCallError, OSError) as error:
        _print_result(error=str(error))
