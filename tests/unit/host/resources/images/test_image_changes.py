"""Tests how the resource type `images` pulls, copies, builds and validates SIF files."""

import hashlib
import os
import struct
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._core.host_context import HostContext
from ansible_collections.gpufleet.stack.plugins.module_utils._core.uploads import Upload
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.images.resource import (
    IMAGES,
    ImagePullSpec,
    ImageSpec,
)
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import HostError, RecoverableError

APPTAINER = "/usr/bin/apptainer"
SIF_PATH = "/opt/gpufleet/x86_64/images/sha256-aa.sif"
TEMPORARY_PATH = "/opt/gpufleet/x86_64/images/.new/sha256-aa.sif"
PULL = ImagePullSpec("registry.example.org/cuda@sha256:aa", size=10**6)
IMAGE = ImageSpec("cuda", SIF_PATH, "x86_64", APPTAINER)
AMD64, ARM64 = b"02", b"04"


def build_sif(arch_code=AMD64, data=b"squashfs"):
    """Return a SIF: launch script, magic, version, architecture, UUID, eight int64 fields, and `data`."""
    launch_script = b"#!/usr/bin/env run-singularity\n"
    header = struct.pack("<32s10s3s3s16s", launch_script, b"SIF_MAGIC", b"01", arch_code, b"")
    return header + struct.pack("<8q", 0, 0, 0, 0, 128, 0, 128, len(data)) + data


def write_output_sif(argv, _stdin):
    Path(argv[-2]).write_bytes(build_sif(ARM64 if "arm64" in argv else AMD64))


def add_upload(host, source, content):
    upload = Upload(source, hashlib.sha256(content).hexdigest(), len(content))
    host.write_files({f"/uploads/{upload.sha256}": content})
    host.context = HostContext(replace(host.context.settings, upload_directory="/uploads"))
    return upload


@pytest.fixture
def host(fake_host, monkeypatch):
    uname = os.uname_result(("Linux", "node", "6.1.0", "1", "x86_64"))
    monkeypatch.setattr(os, "uname", lambda: uname)
    fake_host.add_command(f"{APPTAINER} (pull|build)", write_output_sif)
    fake_host.add_command(f"{APPTAINER} --version", "apptainer version 1.3.6\n")
    return fake_host


@pytest.mark.parametrize(
    ("arch", "expected_summary", "expected_options"),
    [("x86_64", "pull image cuda", "--force"), ("aarch64", "pull image cuda for aarch64", "--force --arch arm64")],
)
def test_pull_publishes_sif_once(host, arch, expected_summary, expected_options):
    specs = (replace(IMAGE, pull=PULL, arch=arch),)
    assert host.apply_changes(IMAGES, specs) == [expected_summary]
    assert host.commands == [f"{APPTAINER} pull {expected_options} {TEMPORARY_PATH} docker://{PULL.reference}"]
    assert sorted(os.listdir(Path(SIF_PATH).parent)) == ["sha256-aa.json", "sha256-aa.sif"]
    assert host.plan_changes(IMAGES, specs) == []
    Path(SIF_PATH).write_bytes(b"damaged")
    assert host.plan_changes(IMAGES, specs) == [expected_summary]


def test_images_with_same_path_are_pulled_once(host):
    specs = (replace(IMAGE, pull=PULL), replace(IMAGE, name="alias", pull=PULL))
    assert host.plan_changes(IMAGES, specs) == ["pull image cuda"]


def test_upload_needs_no_apptainer(host):
    specs = (replace(IMAGE, executable="", file=add_upload(host, "/images/cuda.sif", build_sif())),)
    assert host.apply_changes(IMAGES, specs) == ["send image cuda"]
    assert (Path(SIF_PATH).read_bytes(), host.commands) == (build_sif(), [])


def test_build_passes_secret_to_base_pull_only(host):
    upload = add_upload(host, "/context/setup.sh", b"true")
    host.context.settings.secrets["registry"] = "example-password"
    passwords, build_context = {}, {}
    start_process = subprocess.Popen

    def record_process(argv, **options):
        subcommand = argv[argv.index(APPTAINER) + 1]
        passwords[subcommand] = options["env"].get("APPTAINER_DOCKER_PASSWORD")
        if subcommand == "build":
            build_context.update({path.name: path.read_bytes() for path in options["cwd"].iterdir()})
        return start_process(argv, **options)

    base_image = replace(PULL, secret_id="registry")
    spec = replace(IMAGE, definition="From: .base-0.sif", base_images=(base_image,), context_files=(upload,))
    # The monkeypatch fixture is undone after fake_host, and would reinstate the fake Popen.
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(subprocess, "Popen", record_process)
        assert host.apply_changes(IMAGES, (spec,)) == ["build image cuda"]
    assert passwords == {"pull": "example-password", "--version": None, "build": None}
    expected_context = {".base-0.sif": build_sif(), "setup.sh": b"true", ".definition": b"From: .base-0.sif"}
    assert expected_context.items() <= build_context.items()


def test_failed_pull_is_recoverable_and_leaves_no_files(host):
    host.add_command(f"{APPTAINER} pull", stderr="FATAL: manifest unknown", status=255)
    with pytest.raises(RecoverableError, match="manifest unknown"):
        host.apply_changes(IMAGES, (replace(IMAGE, pull=PULL),))
    assert os.listdir(Path(SIF_PATH).parent) == []


@pytest.mark.parametrize(("size", "expected_message"), [(200, "201 MB are required"), (50, "301 MB are required")])
def test_insufficient_disk_space_fails_before_pull(host, size, expected_message):
    host.filesystem.set_disk_usage(100 * 10**6)
    with pytest.raises(RecoverableError, match=expected_message):
        host.apply_changes(IMAGES, (replace(IMAGE, pull=replace(PULL, size=size * 10**6)),))
    assert host.context.notices[0].startswith("Not enough disk space for image cuda")
    assert host.commands == []


def test_pull_without_apptainer_is_rejected(host):
    with pytest.raises(HostError, match="no Apptainer or Singularity"):
        host.plan_changes(IMAGES, (replace(IMAGE, executable="", pull=PULL),))


def test_valid_site_image_needs_no_change(host):
    host.write_files({SIF_PATH: build_sif()})
    assert host.plan_changes(IMAGES, (IMAGE,)) == []


@pytest.mark.parametrize(
    ("files", "expected_message"),
    [
        ({}, "does not exist at"),
        ({SIF_PATH: b"text"}, "is not a SIF"),
        ({SIF_PATH: build_sif()[:-3]}, "truncated: expected 136 bytes, got 133"),
        ({SIF_PATH: build_sif(ARM64)}, "built for aarch64, not for x86_64"),
    ],
)
def test_invalid_site_image_is_rejected(host, files, expected_message):
    host.write_files(files)
    with pytest.raises(HostError, match=expected_message):
        host.plan_changes(IMAGES, (IMAGE,))
