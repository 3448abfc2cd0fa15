"""These tests install real toolkits on the local machine in user scope. They need about 12 GB of disk space.

NVIDIA's own downloads need internet access, so a runfile and tarballs are packed from conda-forge's real files.
"""

import gzip
import os
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
import yaml

import gpufleet

ROOT = Path(__file__).parents[2]
MAIN_SOURCE = """
#include <cudnn.h>
#include <nccl.h>
#include <iostream>
int answer();
int main() {
    int nccl;
    ncclGetVersion(&nccl);
    std::cout << CUDART_VERSION << " " << cudnnGetVersion() / 10000 << " " << nccl / 10000 << " " << answer() << "\\n";
}
"""
KERNEL_SOURCE = '#include <string>\n__global__ void kernel() {}\nint answer() { return std::stoi("42"); }\n'
CMAKE_LISTS = """
cmake_minimum_required(VERSION 3.18)
project(trial CXX CUDA)
find_package(CUDAToolkit REQUIRED)
find_library(CUDNN cudnn REQUIRED)
find_library(NCCL nccl REQUIRED)
add_executable(mixed main.cpp kernel.cu)
add_executable(plain main.cu kernel.cu)
target_link_libraries(mixed CUDA::cudart CUDA::cuda_driver ${CUDNN} ${NCCL})
target_link_libraries(plain ${CUDNN} ${NCCL})
"""
NVCC_COMMAND = (
    "nvcc -arch=sm_80 main.cu kernel.cu -lcudnn -lnccl && ./a.out && cuobjdump --list-elf a.out | grep -c sm_80"
)
CMAKE_COMMAND = "rm -rf b; cmake -B b -DCMAKE_CUDA_ARCHITECTURES=80 >&2; cmake --build b >&2; b/plain"
CONDA_TOOLKIT = {"version": "12.4", "cudnn": "9.10", "nccl": "auto"}


class ToolkitSite:
    """A ToolkitSite holds an inventory, a prefix and a sample CUDA project in `directory`."""

    def __init__(self, directory):
        self.directory, self.arch_prefix = directory, directory / "prefix" / os.uname().machine
        shutil.copytree(ROOT / "inventories/local", directory / "site", ignore=shutil.ignore_patterns("locks"))
        sources = {
            "main.cu": MAIN_SOURCE,
            "main.cpp": MAIN_SOURCE,
            "kernel.cu": KERNEL_SOURCE,
            "CMakeLists.txt": CMAKE_LISTS,
        }
        for name, text in sources.items():
            (directory / name).write_text(text)

    def apply_toolkits(self, *toolkits):
        """Apply `toolkits` twice, assert that the second run changes nothing, and return its host result."""
        variables = {"scope": "user", "prefix": str(self.arch_prefix.parent), "cuda": list(toolkits)}
        variables["scratch"] = f"{self.directory}/my scratch"
        variables["modules"] = [{"name": "cmake", "conda": ["cmake", "make"], "programs": ["cmake", "make"]}]
        text = yaml.safe_dump({f"gpufleet_{name}": value for name, value in variables.items()})
        (self.directory / "site/group_vars/workstation.yml").write_text(text)
        for _ in range(2):
            result = gpufleet.apply(self.directory / "site")
            assert result.ok, result
        [host] = result.hosts.values()
        assert not host.changes
        return host

    def run_script(self, script):
        """Run `script` with the module cmake loaded, assert success, and return the words of its stdout."""
        argv = ["bash", "-ec", f". {self.arch_prefix.parent}/init.sh; module load cmake; {script}"]
        environment = {"PATH": "/usr/bin:/bin", "HOME": str(self.directory)}
        process = subprocess.run(argv, env=environment, cwd=self.directory, capture_output=True, text=True, check=False)
        assert process.returncode == 0, process.stdout + process.stderr
        return process.stdout.split()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = ToolkitSite(tmp_path_factory.mktemp("toolkits"))
    site.apply_toolkits(CONDA_TOOLKIT)
    yield site
    shutil.rmtree(site.directory)


def assert_toolkit_builds(site, version):
    load_command = f"module load cuda/{version}"
    assert site.run_script(f"{load_command}; {NVCC_COMMAND}")[:4] == ["12040", "9", "2", "42"]
    assert site.run_script(f"{load_command}; {CMAKE_COMMAND}") == ["12040", "9", "2", "42"]
    # A program that needs the driver links, although it cannot start without one.
    assert "libcudnn.so.9" in site.run_script(f"{load_command}; ldd b/mixed")
    find_tools_command = "command -v gcc g++ ld ar python3 openssl || :"
    assert site.run_script(f"{load_command}; {find_tools_command}") == site.run_script(find_tools_command)


def test_conda_toolkit_builds_with_nvcc_and_cmake(site):
    assert_toolkit_builds(site, "12.4")


def test_system_compiler_links_cudnn_and_nccl(site):
    compile_command = "g++ main.cpp -x c++ - -lcudnn -lnccl <<< 'int answer() { return 1; }'"
    assert site.run_script(f"module load cuda/12.4; {compile_command}; ./a.out")[-1] == "1"


def pack_archive(cuda_home, path, destinations, header=b""):
    """Write `header` and a gzipped tar archive to `path`, and return the path.

    `destinations` maps globs below `cuda_home` to archive directories. Symlinks are dereferenced, except those to
    another file name, which become relative symlinks.
    """
    with path.open("wb") as file:
        file.write(header)
        with (
            gzip.open(file, "wb", 0) as gzip_stream,
            tarfile.open(fileobj=gzip_stream, mode="w|", dereference=True) as archive,
        ):
            for pattern, destination in destinations.items():
                for entry in cuda_home.glob(pattern):
                    source = entry.resolve()
                    if source.name != entry.name and source.is_file():
                        link = tarfile.TarInfo(f"{destination}/{entry.name}")
                        link.type, link.linkname = tarfile.SYMTYPE, source.name
                        archive.addfile(link)
                    else:
                        archive.add(source, f"{destination}/{entry.name}")
    return str(path)


def test_runfile_and_tarballs_build_and_can_be_adopted(site):
    cuda_home, target = site.arch_prefix / "cuda/12.4", "builds/cuda_cudart/targets/x86_64-linux"
    destinations = {
        f"compiler/{name}": "builds/cuda_nvcc/bin" for name in ("nv*", "cu*", "crt", "ptxas", "fatbinary", "bin2c")
    }
    destinations |= {"nvvm": "builds/cuda_nvcc", "include/*": f"{target}/include"}
    destinations |= {
        f"lib64/{name}": f"{target}/lib" for name in ("libcudart*", "libcudadevrt*", "libculibos*", "stubs")
    }
    runfile = pack_archive(cuda_home, site.directory / "cuda.run", destinations, b"#!/bin/sh\nexit 1\n")
    cudnn = pack_archive(
        cuda_home, site.directory / "cudnn.txz", {"include/cudnn*": "cuda/include", "lib64/libcudnn.*": "cuda/lib64"}
    )
    nccl = pack_archive(
        cuda_home, site.directory / "nccl", {"include/nccl*": "nccl/include", "lib64/libnccl.so*": "nccl/lib"}
    )
    graph = pack_archive(cuda_home, site.directory / "graph", {"lib64/libcudnn_graph*": "cuda/lib64"})
    libraries = {"cudnn": {"version": "9.10", "archive": [cudnn, graph]}, "nccl": {"version": "2", "archive": nccl}}
    unpacked = {"version": "12.4.1", "archive": runfile, **libraries}
    site.apply_toolkits(CONDA_TOOLKIT, unpacked)
    assert_toolkit_builds(site, "12.4.1")

    generation = (site.arch_prefix / "cuda/12.4.1").resolve().parent
    parts = shutil.copytree(generation / "parts", site.directory / "my sw", symlinks=True)
    adopted = {"version": "12.4.0", "path": f"{parts}/cuda", "compiler": "12", "cudnn": "9.10"}
    site.apply_toolkits(
        CONDA_TOOLKIT, {**unpacked, "state": "absent"}, adopted | {"nccl": {"version": "2", "path": f"{parts}/nccl"}}
    )
    assert_toolkit_builds(site, "12.4.0")
    assert site.run_script("module load cuda/12.4.0; $CUDAHOSTCXX -dumpversion")[0].startswith("12.")
    assert site.run_script("module load cuda; echo $LOADEDMODULES") == ["cmake:cuda/12.4"]
    assert not list(site.arch_prefix.glob("*/cuda/12.4.1*"))


def test_conda_toolkit_before_12_has_libraries_only(site):
    host = site.apply_toolkits({"version": "10.2", "cudnn": "7.6"})
    assert [finding.code for finding in host.findings] == ["cuda-without-nvcc"]
    program = "import ctypes; ctypes.CDLL('libcudart.so.10.2'); print(ctypes.CDLL('libcudnn.so.7').cudnnGetVersion())"
    assert site.run_script(f'module load cuda/10.2; python3 -c "{program}"') == ["7605"]
