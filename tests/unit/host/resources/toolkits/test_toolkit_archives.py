"""Tests toolkits from archives and adopted directories, with a temporary directory as the host."""

import bz2
import gzip
import io
import lzma
import os
import random
import shutil
import subprocess
import tarfile
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._core.host_context import HostContext, HostSettings
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.cleanup import removals
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.toolkits import resource
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.toolkits.resource import (
    ToolkitComponentSpec,
    ToolkitSpec,
)
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import HostError
from ansible_collections.gpufleet.stack.plugins.plugin_utils._feature_api.uploads import build_upload
from tests.harness.vendors.toolkits import (
    build_cuda_files,
    build_library_files,
    build_runfile,
    build_tar,
    render_version_header,
)

ARCH = os.uname().machine
CUDNN = build_library_files("cudnn", "7.3.1")
LARGE_CONTENT = random.Random(0).randbytes(1_500_000) + bytes(3_000_000)  # spans several reads, compressed or not


def compress_zstd(data):
    if not shutil.which("zstd"):
        pytest.skip("needs the program zstd")
    return subprocess.run(["zstd", "-1"], input=data, capture_output=True, check=True).stdout


def convert_tar_to_zip(data):
    output = io.BytesIO()
    with tarfile.open(fileobj=io.BytesIO(data)) as source, zipfile.ZipFile(output, "w") as archive:
        for entry in source:
            info = zipfile.ZipInfo(entry.name)
            info.external_attr = (0o120777 if entry.issym() else 0o100644) << 16
            archive.writestr(info, entry.linkname or source.extractfile(entry).read())
    return output.getvalue()


COMPRESSIONS = {
    "none": bytes,
    "gzip": lambda data: gzip.compress(data, 1),
    "gzip twice": lambda data: gzip.compress(gzip.compress(data, 1), 1),
    "bzip2": lambda data: bz2.compress(data, 1),
    "xz": lambda data: lzma.compress(data, preset=0),
    "lzma": lambda data: lzma.compress(data, lzma.FORMAT_ALONE, preset=0),
    "zstd": compress_zstd,
    "zip": convert_tar_to_zip,
}


class ToolkitFixture:
    def __init__(self, directory):
        self.directory, self.generation = directory, directory / f"prefix/{ARCH}/generations/cuda/9.0-0123456789ab"
        self.cuda_home = self.generation / "cuda"
        self.adopted = self.write_files("sw/cuda-9.0.176", build_cuda_files("9.0.176"))
        self.cuda = ToolkitComponentSpec("cuda", "9.0", path=str(self.adopted))
        (directory / "uploads").mkdir()

    def write_files(self, name, files):
        with tarfile.open(fileobj=io.BytesIO(build_tar(files))) as archive:
            archive.extractall(self.directory / name, filter="tar")
        return self.directory / name

    def build_archive_component(self, component, version, *contents):
        uploads = []
        for data in contents:
            path = self.directory / f"download-{len(list(self.directory.iterdir()))}.txz"
            path.write_bytes(data)
            uploads.append(build_upload(str(path)))
            shutil.copy(path, self.directory / "uploads" / uploads[-1].sha256)
        return ToolkitComponentSpec(component, version, archives=tuple(uploads))

    def apply_changes(self, *components, **options):
        """Install a toolkit from `components`, or remove the toolkit if there are none. Return the summaries."""
        toolkit = ToolkitSpec("cuda/9.0", str(self.generation), ARCH, components)
        self.host = HostContext(
            HostSettings(str(self.directory / "prefix"), upload_directory=str(self.directory / "uploads"))
        )
        if components:
            changes = list(resource.plan_toolkit_changes(self.host, (replace(toolkit, **options),)))
        else:
            changes = list(
                removals.plan_removal_changes(
                    self.host, removals.RemovalsSpec((removals.AbsentItem("cuda/9.0", ARCH),))
                )
            )
        with self.host.lock_prefix():
            for change in changes:
                change.apply()
        return [change.summary for change in changes]

    def list_files(self, directory=None):
        directory = directory or self.cuda_home
        return {str(path.relative_to(directory)) for path in directory.rglob("*") if not path.is_dir()}


@pytest.fixture
def toolkits(tmp_path):
    umask = os.umask(0o022)
    yield ToolkitFixture(tmp_path)
    os.umask(umask)


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_compression_is_detected_regardless_of_extension(toolkits, compression):
    data = COMPRESSIONS[compression](build_tar({**CUDNN, "cuda/lib64/libcudnn_static.a": LARGE_CONTENT}))
    cudnn = toolkits.build_archive_component("cudnn", "7.3.1", data)
    assert toolkits.apply_changes(toolkits.cuda, cudnn) == ["lay out cuda/9.0"]
    assert (toolkits.cuda_home / "lib64/libcudnn.so").read_bytes() == b"7.3.1"
    assert (toolkits.cuda_home / "lib/libcudnn_static.a").read_bytes() == LARGE_CONTENT
    assert toolkits.apply_changes(toolkits.cuda, cudnn) == []


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_truncated_archive_error_names_the_file(toolkits, compression):
    data = COMPRESSIONS[compression](build_tar({**CUDNN, "cuda/lib64/libcudnn_static.a": LARGE_CONTENT}))
    with pytest.raises(HostError, match=r"download-\d\.txz cannot be unpacked: .* Download it again"):
        toolkits.apply_changes(
            toolkits.cuda, toolkits.build_archive_component("cudnn", "7.3.1", data[: len(data) // 2])
        )
    assert toolkits.list_files(toolkits.generation) == set()


@pytest.mark.parametrize(
    ("data", "expected_message"),
    [
        (b"<!DOCTYPE html><title>Log in</title>", "a web page"),
        (b"", "no archive"),
        (build_tar(build_library_files("cudnn", "7.0.5")), r"contains cuDNN 7\.0\.5, not 7\.3\.1"),
        (build_tar(build_library_files("nccl", "2.2.13")), "not cuDNN for Linux"),
        (build_tar({"cuda/include/cudnn.h": b"", "cuda/lib/libcudnn.7.dylib": b""}), "not cuDNN for Linux"),
        (build_tar({"cuda/lib64/libcudnn.so": b"\x7fELF".ljust(18) + b"\x15\0"}), "is for ppc64le"),
        (build_tar({**CUDNN, "cuda/lib64/../../../../x": b""}), "is outside the output directory"),
    ],
    ids=["login page", "empty", "version", "library", "macOS", "CPU", "dots"],
)
def test_invalid_archive_is_rejected_with_reason(toolkits, data, expected_message):
    with pytest.raises(HostError, match=expected_message):
        toolkits.apply_changes(toolkits.cuda, toolkits.build_archive_component("cudnn", "7.3.1", data))


def test_symlinks_and_absolute_paths_stay_in_output_directory(toolkits):
    outside = toolkits.write_files("outside", {"lib/kept": b"kept"})
    files = {
        **CUDNN,
        "cuda/lib64/cudnn_out": str(outside),
        "cuda/lib64/cudnn_out/written": b"",
        "cuda/lib64/cudnn_up": "../../../../../../../outside",
        "cuda/lib64/a/b/c/top": "../../../../include/x",
        "cuda/lib64/a/b/c/top/link": "../../../../../include/cudnn.h",
        f"{outside}/lib/kept": b"replaced",
    }
    toolkits.apply_changes(toolkits.cuda, toolkits.build_archive_component("cudnn", "7.3.1", build_tar(files)))
    assert (toolkits.list_files(outside), (outside / "lib/kept").read_bytes()) == ({"lib/kept"}, b"kept")
    assert all(toolkits.generation in path.resolve().parents for path in (toolkits.generation / "parts").rglob("*"))


def add_parent_directory(parent, files):
    return {f"{parent}/{name}": data for name, data in files.items()}


def iter_runfile_entries(release):
    target_directories = {"include": "targets/x86_64-linux/include", "lib64": "targets/x86_64-linux/lib"}
    for name, data in build_cuda_files(release).items():
        directory, _, rest = name.partition("/")
        yield f"./builds/cuda_{directory}/{target_directories.get(directory, directory)}/{rest}", data
    yield "./builds/cuda_include/include", "targets/x86_64-linux/include"


DRIVER_RUNFILE = build_runfile({"libcuda.so.1": b"driver", "lib/libnvidia-ml.so": b"driver"})
PACKAGE_FORMATS = {
    "runfile": [
        build_runfile(
            {
                **dict(iter_runfile_entries("9.0")),
                "./builds/NVIDIA-Linux-x86_64-550.54.run": DRIVER_RUNFILE,
                "./builds/nsight_compute/host/lib/libssl.so": b"",
                "./builds/bin/cuda-uninstaller": b"",
            }
        )
    ],
    "old runfile": [
        build_runfile(
            {
                "./run_files/NVIDIA-Linux-x86_64-384.81.run": DRIVER_RUNFILE,
                "./run_files/cuda-linux.9.0.176-22781540.run": build_runfile(
                    {**build_cuda_files("9.0"), "jre/bin/java": b""}
                ),
            }
        )
    ],
    "redistributables": [
        lzma.compress(
            build_tar(
                add_parent_directory(f"cuda_{index}-linux-x86_64-9.0-archive", {name.replace("lib64", "lib"): data})
            )
        )
        for index, (name, data) in enumerate(build_cuda_files("9.0").items())
    ],
}


@pytest.mark.parametrize("package_format", PACKAGE_FORMATS)
def test_all_package_formats_extract_to_same_files(toolkits, package_format):
    toolkits.apply_changes(toolkits.build_archive_component("cuda", "9.0", *PACKAGE_FORMATS[package_format]))
    assert toolkits.list_files(toolkits.generation / "parts/cuda") == set(build_cuda_files("9.0"))
    assert "release 9.0" in subprocess.check_output([toolkits.cuda_home / "bin/nvcc"], text=True)
    assert not Path("/tmp/a-package-script-ran").exists()


def test_repair_needs_archive_only_for_damaged_component(toolkits):
    components = toolkits.cuda, toolkits.build_archive_component("cudnn", "7.3", build_tar(CUDNN))
    toolkits.apply_changes(*components)
    (toolkits.cuda_home / "lib64/libcudnn.so").write_bytes(b"")
    assert toolkits.apply_changes(*components) == ["repair cuda/9.0: cuDNN"]
    assert (toolkits.cuda_home / "lib64/libcudnn.so").read_bytes() == b"7.3.1"
    (toolkits.directory / "uploads" / components[1].archives[0].sha256).unlink()
    for inject_fault in ((toolkits.cuda_home / "include/cudnn.h").unlink, (toolkits.cuda_home / "bin/nvcc").unlink):
        inject_fault()
        assert toolkits.apply_changes(*components) == ["repair cuda/9.0: its layout"]
    assert toolkits.apply_changes(*components) == []


def test_adopted_toolkit_is_unmodified_and_shadows_no_host_files(toolkits):
    unrelated_files = {
        "bin/gcc": b"#!/bin/sh\n",
        "lib64/libcuda.so.1": b"driver",
        "include/cudnn.h": render_version_header("cudnn", "5.1"),
    }
    toolkits.write_files("sw/cuda-9.0.176", {**unrelated_files, "lib64/libcudnn.so.5": b""})
    nccl = toolkits.write_files("home", {**build_library_files("nccl", "2.2.13", ".", "lib"), "lib/libother.so": b""})
    before = toolkits.list_files(toolkits.adopted)
    toolkits.apply_changes(
        toolkits.cuda,
        toolkits.build_archive_component("cudnn", "7.3.1", build_tar(CUDNN)),
        ToolkitComponentSpec("nccl", "2.2.13", str(nccl)),
    )
    actual_files = toolkits.list_files()
    assert not actual_files & {"bin/gcc", "lib64/libcuda.so.1", "lib64/libcudnn.so.5", "lib64/libother.so"}
    assert {"compiler/gcc", "lib64/libnccl.so", "lib64/libcudart.so"} <= actual_files
    assert (toolkits.cuda_home / "include/cudnn.h").read_bytes() == render_version_header("cudnn", "7.3.1")
    toolkits.apply_changes()
    assert (toolkits.list_files(toolkits.adopted), list(toolkits.generation.parent.iterdir())) == (before, [])


def test_cuda_home_tracks_changes_in_adopted_directory(toolkits):
    toolkits.apply_changes(toolkits.cuda)
    (toolkits.adopted / "include/cuda.h").rename(toolkits.adopted / "include/cuda_runtime_api.h")
    assert toolkits.apply_changes(toolkits.cuda) == ["repair cuda/9.0: its layout"]
    assert os.listdir(toolkits.cuda_home / "include") == ["cuda_runtime_api.h"]


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [({"version": "9.1"}, r"contains CUDA 9\.0, not 9\.1"), ({"path": "/sw/none"}, "is not a directory")],
)
def test_invalid_adopted_directory_is_rejected_at_planning(toolkits, overrides, expected_message):
    with pytest.raises(HostError, match=expected_message):
        toolkits.apply_changes(replace(toolkits.cuda, **overrides))
    assert not toolkits.generation.exists()


def test_smoke_test_failure_is_fatal_only_with_declared_compiler(toolkits):
    (toolkits.adopted / "bin/nvcc").write_text("#!/bin/sh\necho unsupported GNU version; exit 1\n")
    compiler = toolkits.write_files("sw/gcc", {"g++": b"#!/bin/sh\n"}) / "g++"
    for _ in range(2):
        with pytest.raises(HostError, match="unsupported GNU version"):
            toolkits.apply_changes(toolkits.cuda, cxx=str(compiler))
    toolkits.apply_changes(toolkits.cuda)
    assert "unsupported GNU version" in toolkits.host.notices[0]


def test_removal_waits_for_process_and_keeps_unmanaged_files(toolkits):
    toolkits.apply_changes(toolkits.cuda, toolkits.build_archive_component("cudnn", "7.3.1", build_tar(CUDNN)))
    (toolkits.cuda_home / "include/mine.h").write_text("mine")
    with subprocess.Popen(
        ["cat", toolkits.cuda_home / "include/cudnn.h", "-"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as job:
        job.stdout.readline()
        assert toolkits.apply_changes() == []
        assert str(job.pid) in toolkits.host.notices[0]
    assert toolkits.apply_changes() == [f"remove {toolkits.generation}"]
    assert (toolkits.list_files(toolkits.generation), toolkits.apply_changes()) == ({"cuda/include/mine.h"}, [])
