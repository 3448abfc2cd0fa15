"""This module builds minimal fakes of NVIDIA's CUDA, cuDNN and NCCL packages, tarballs and runfiles."""

import gzip
import io
import lzma
import sys
import tarfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from tests.harness.vendors import formats
from tests.harness.vendors.formats import RepositorySigner
from tests.harness.vendors.package import FakePackage

ArchiveContents = Mapping[str, bytes | str]  # a str value is the target of a symlink

# This replaces nvcc: it prints its version, and writes an output program that exits with status 0.
FAKE_NVCC_TEMPLATE = """#!/bin/sh
echo "Cuda compilation tools, release {release}"
while [ $# -gt 1 ]; do [ "$1" != -o ] || {{ echo '#!/bin/sh' > "$2"; chmod +x "$2"; }}; shift; done
"""
_TOUCH_MARKER_COMMAND = "touch /tmp/a-package-script-ran"


def build_cuda_files(release: str) -> dict[str, bytes]:
    """Return the files of CUDA toolkit `release`, keyed by relative path."""
    major, minor = map(int, release.split(".")[:2])
    return {
        "bin/nvcc": FAKE_NVCC_TEMPLATE.format(release=release).encode(),
        "include/cuda.h": f"#define CUDA_VERSION {1000 * major + 10 * minor}\n".encode(),
        f"lib64/libcudart.so.{major}": release.encode(),
        "lib64/stubs/libcuda.so": b"stub",
        "nvvm/libdevice/libdevice.10.bc": b"BC",
    }


def render_version_header(library: str, version: str) -> bytes:
    """Return a C header that defines the version macros of `library` for `version`."""
    names = ("MAJOR", "MINOR", "PATCHLEVEL" if library == "cudnn" else "PATCH")
    numbers = zip(names, version.split("."), strict=False)
    return "".join(f"#define {library.upper()}_{name} {number}\n" for name, number in numbers).encode()


def build_library_files(library: str, version: str, top_directory: str = "cuda", lib: str = "lib64") -> ArchiveContents:
    """Return the header, shared object and symlinks of `library`, below `top_directory`."""
    name = f"lib{library}.so"
    return {
        f"{top_directory}/include/{library}.h": render_version_header(library, version),
        f"{top_directory}/{lib}/{name}": f"{name}.{version[0]}",
        f"{top_directory}/{lib}/{name}.{version[0]}": f"{name}.{version}",
        f"{top_directory}/{lib}/{name}.{version}": version.encode(),
    }


def build_tar(files: ArchiveContents) -> bytes:
    """Return an uncompressed tar archive of `files`."""
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w") as archive:
        for name, contents in files.items():
            entry, data = tarfile.TarInfo(name), contents
            if isinstance(contents, str):
                entry.type, entry.linkname, data = tarfile.SYMTYPE, contents, b""
            entry.size, entry.mode = len(data), 0o755 if data.startswith((b"#!", b"\x7fELF")) else 0o644
            archive.addfile(entry, io.BytesIO(data))
    return output.getvalue()


def build_runfile(files: ArchiveContents) -> bytes:
    """Return a Makeself archive of `files`, whose script creates a marker file if it is executed."""
    return (
        f"#!/bin/sh\n# This script was generated using Makeself\n{_TOUCH_MARKER_COMMAND}\nexit\n".encode()
        + gzip.compress(build_tar(files))
    )


def iter_toolkit_packages(dev_suffix: str, arch: str = "x86_64") -> Iterator[FakePackage]:
    """Yield the CUDA, cuDNN and NCCL packages for `arch`.

    `dev_suffix` is "dev" for apt and "devel" for dnf. The toolkit packages depend on a driver package, as NVIDIA's do.
    """
    yield FakePackage("libnvidia-compute", "550.54.15-1", files={"/usr/lib64/libcuda.so.1": b"driver"})
    for release, build in (("12.4.0", "12.4.99"), ("12.4.1", "12.4.131"), ("12.6.3", "12.6.85")):
        series = release.rpartition(".")[0]
        name_suffix, top_directory = "-" + series.replace(".", "-"), f"/usr/local/cuda-{series}"
        files = {f"{top_directory}/{name}": data for name, data in build_cuda_files(build).items()}
        components = {
            "cuda-nvcc": ("bin", "nvvm"),
            "cuda-cudart": ("lib64",),
            f"cuda-cudart-{dev_suffix}": ("include",),
        }
        for (name, directories), metapackage in zip(
            components.items(), ("compiler", "libraries", f"libraries-{dev_suffix}"), strict=True
        ):
            package_files = {path: data for path, data in files.items() if path.split("/")[4] in directories}
            yield FakePackage(
                name + name_suffix,
                f"{build}-1",
                ["libnvidia-compute"],
                files=package_files,
                post_install_script=_TOUCH_MARKER_COMMAND,
            )
            yield FakePackage(f"cuda-{metapackage}{name_suffix}", f"{release}-1", [f"{name}{name_suffix} >= {build}"])
    is_apt = dev_suffix == "dev"
    include, lib = (f"/usr/{directory}/{arch}-linux-gnu" for directory in ("include", "lib"))
    include, lib = (include, lib) if is_apt else ("/usr/include", "/usr/lib64")
    for version, cuda in (("9.1.0.70", 11), ("9.1.0.70", 12), ("9.12.0.46", 12)):
        yield FakePackage(
            f"libcudnn9-cuda-{cuda}", f"{version}-1", files={f"{lib}/libcudnn.so.9": f"for {cuda}".encode()}
        )
        headers = {
            f"{include}/cudnn_v9.h": b"\n",
            f"{include}/cudnn_version_v9.h": render_version_header("cudnn", version),
        }
        yield FakePackage(f"libcudnn9-{dev_suffix}-cuda-{cuda}", f"{version}-1", files=headers)
    for cuda in ("11.0", "12.2", "12.4", "12.5"):
        version = f"2.21.5-1+cuda{cuda}"
        yield FakePackage("libnccl" + "2" * is_apt, version, files={f"{lib}/libnccl.so.2": f"for {cuda}".encode()})
        yield FakePackage(
            f"libnccl-{dev_suffix}", version, files={"/usr/include/nccl.h": render_version_header("nccl", "2.21.5")}
        )


def write_toolkit_repositories(top_directory: Path, signer: RepositorySigner) -> None:
    """Write the toolkit repositories into `top_directory`, in the layout of the mirror `nvidia`."""
    for directory, arch in (("x86_64", "x86_64"), ("sbsa", "aarch64")):
        formats.write_flat_apt_repository(
            top_directory / "debian12" / directory, iter_toolkit_packages("dev", arch), signer
        )
        signer.export_public_key(top_directory / "debian12" / directory / "3bf863cc.pub")
    formats.write_rpm_repository(rpms := top_directory / "rhel9/x86_64", iter_toolkit_packages("devel"), signer)
    signer.gpg("--armor", "--detach-sign", rpms / "repodata/repomd.xml")
    signer.export_public_key(rpms / "D42D0685.pub")


def write_toolkit_downloads(directory: Path) -> None:
    """Write the archives that an admin downloads manually into `directory`.

    As with NVIDIA's files, the extensions do not match the formats.
    """
    directory.mkdir(exist_ok=True)
    inner_runfile = build_runfile(build_cuda_files("9.2.148"))
    (directory / "cuda_9.2.148_396.37_linux").write_bytes(
        build_runfile({"./run_files/cuda-linux.9.2.148.run": inner_runfile})
    )
    (directory / "cudnn-9.0-linux-x64-v7.3.1.20.txz").write_bytes(
        gzip.compress(build_tar(build_library_files("cudnn", "7.3.1")))
    )
    nccl_name = "nccl_2.2.13-1+cuda9.0_x86_64"
    (directory / nccl_name).write_bytes(
        lzma.compress(build_tar(build_library_files("nccl", "2.2.13", nccl_name, "lib")))
    )
    (directory / "installed.tar").write_bytes(
        build_tar({f"cuda-9.0.176/{name}": data for name, data in build_cuda_files("9.0.176").items()})
    )


if __name__ == "__main__":
    write_toolkit_downloads(Path(sys.argv[1]))
