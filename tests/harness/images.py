"""This module builds small fakes of NGC's framework images and of Docker's official Python image."""

import hashlib
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tests.harness import debian
from tests.harness.cache import ensure_cache_entry
from tests.harness.lab_state import LabState

_PATH_VARIABLE = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_ENTRYPOINT = "/opt/nvidia/nvidia_entrypoint.sh"
_ENTRYPOINT_SCRIPT = '#!/bin/sh\necho "== $NVIDIA_PRODUCT_NAME (gpufleet stand-in) =="\nexec "$@"\n'
_APPLETS = "sh cat cp echo env false grep hostname id ls mkdir printenv pwd rm sed sleep test touch true uname wget"
_BUSYBOX_CUSTOMIZE_SCRIPT = f"""
rm -rf dev/* etc/apt usr/share var/*
mkdir -p opt/nvidia proc root sys tmp usr/bin var/tmp workspace
chmod 1777 tmp var/tmp
for applet in {_APPLETS}; do ln -s busybox bin/$applet; done
ln -s /bin/busybox usr/bin/env
echo root:x:0:0:root:/root:/bin/sh > etc/passwd
echo root:x:0: > etc/group
printf %s {shlex.quote(_ENTRYPOINT_SCRIPT)} > .{_ENTRYPOINT}
chmod 755 .{_ENTRYPOINT}
"""
_PYTHON_MMDEBSTRAP_OPTIONS = (
    "--variant=minbase",
    "--include=ca-certificates,passwd,python3,python3-pip,python3-tk,python3-venv,python-is-python3",
)
_PYTHON_CUSTOMIZE_SCRIPT = "rm -rf dev/* usr/lib/python3.11/EXTERNALLY-MANAGED usr/share/doc/* usr/share/locale/*"


@dataclass(frozen=True)
class FakeImageLayer:
    """A layer consists of a gzipped tar archive and the digest of the uncompressed archive."""

    archive: Path
    diff_id: str


@dataclass(frozen=True)
class FakeImage:
    """An image has a single layer for each architecture."""

    repository: str
    tag: str
    config: Mapping[str, object]
    layers: Mapping[str, FakeImageLayer]  # keyed by architecture


def build_fake_images(lab_state: LabState) -> list[FakeImage]:
    """Return the images for a lab's registry, and build the layers that are not cached."""
    native_architecture = debian.get_native_architecture()
    busybox_layers = {
        architecture: _ensure_busybox_layer(lab_state, architecture) for architecture in ("amd64", "arm64")
    }
    python_layer = _ensure_layer(
        lab_state,
        debian.ensure_rootfs(lab_state, "python", "bookworm", _PYTHON_MMDEBSTRAP_OPTIONS, _PYTHON_CUSTOMIZE_SCRIPT),
    )
    return [
        FakeImage("nvidia/tensorflow", "25.02-tf2-py3", _build_framework_config("TensorFlow"), busybox_layers),
        FakeImage(
            "nvidia/pytorch",
            "25.02-py3",
            _build_framework_config("PyTorch"),
            {native_architecture: busybox_layers[native_architecture]},
        ),
        FakeImage(
            "library/python",
            "3.11-slim",
            {"Env": [_PATH_VARIABLE, "LANG=C.UTF-8"], "Cmd": ["python3"]},
            {native_architecture: python_layer},
        ),
    ]


def _build_framework_config(product: str) -> dict[str, object]:
    environment = [_PATH_VARIABLE, f"NVIDIA_PRODUCT_NAME={product}"]
    return {"Env": environment, "Entrypoint": [_ENTRYPOINT], "WorkingDir": "/workspace"}


def _ensure_busybox_layer(lab_state: LabState, architecture: str) -> FakeImageLayer:
    options = ("--variant=extract", "--include=busybox-static", f"--architectures={architecture}")
    return _ensure_layer(
        lab_state,
        debian.ensure_rootfs(lab_state, f"busybox-{architecture}", "bookworm", options, _BUSYBOX_CUSTOMIZE_SCRIPT),
    )


def _ensure_layer(lab_state: LabState, rootfs: Path) -> FakeImageLayer:
    def pack_layer(output_directory: Path) -> None:
        output_directory.mkdir()
        archive = output_directory / "layer.tar"
        lab_state.run_command("tar", "--create", "--numeric-owner", "--file", archive, "--directory", rootfs, ".")
        with archive.open("rb") as file:
            (output_directory / "diff-id").write_text(f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}")
        lab_state.run_command("gzip", "--fast", "--no-name", archive)

    entry = ensure_cache_entry(lab_state, "layer", rootfs.name, pack_layer)
    return FakeImageLayer(entry / "layer.tar.gz", (entry / "diff-id").read_text())
