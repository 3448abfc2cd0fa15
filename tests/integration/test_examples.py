"""These tests plan the unmodified example sites and their legacy stacks. No host is contacted."""

from pathlib import Path

import pytest

import gpufleet

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "inventories"
EXPECTED_GUIDE_TEXTS = {  # keyed by example site
    "shared-server": ("VPN", "conda create", "docker compose up -d", "xeyes", "debugpy"),
    "mixed-arch-cluster": ("nodeset", "arch_gpu_sc", "$TF_IMAGE"),
    "rootless-hpc": ("ssh hi", "gpu-serve tensorboard", "images/sec"),
    "ngc-aws": ("ngc-login", "nvidia-docker", "MNIST"),
    "legacy-mac": ("GT 650M", "deviceQuery", "cuda-smi", "import torch"),
}


@pytest.mark.parametrize("name", EXPECTED_GUIDE_TEXTS)
def test_example_plans_offline(name):
    result = gpufleet.plan(EXAMPLES_DIRECTORY / name, offline=True)
    assert result.ok, result.errors
    expected_verdicts = {"unknown"} if name == "rootless-hpc" else {"works", "warns"}  # it builds from source
    assert {host.verdict for host in result.hosts.values()} <= expected_verdicts


@pytest.mark.parametrize("name", EXPECTED_GUIDE_TEXTS)
def test_example_guide_is_complete_and_idempotent(name, tmp_path):
    assert str(tmp_path / "guide.html") in gpufleet.guide(EXAMPLES_DIRECTORY / name, tmp_path).written
    guide = (tmp_path / "guide.md").read_text()
    section_headings = [path.read_text().partition("\n")[0] for path in (EXAMPLES_DIRECTORY / name).glob("*.md")]
    for expected_text in (
        "way-in.svg",
        "## Connect",
        "## The machines",
        *section_headings,
        *EXPECTED_GUIDE_TEXTS[name],
    ):
        assert expected_text in guide
    if name == "shared-server":
        assert gpufleet.guide(EXAMPLES_DIRECTORY / name, tmp_path).written == ()


@pytest.mark.parametrize(("cuda", "expected_status"), [("9.0", "ok"), ("12.2", "refused")])
def test_tensorflow_1_12_on_k80_requires_old_cuda(tmp_path, cuda, expected_status):
    (archive := tmp_path / "download.txz").write_text("never unpacked offline")
    libraries = {"cudnn": "7.3.1", "nccl": "2.2.13"} if cuda == "9.0" else {}
    toolkit = {name: {"version": version, "archive": str(archive)} for name, version in libraries.items()}
    legacy_variables = {
        "gpufleet_targets": {"name": "gpu", "gpus": ["K80", "K80"], "driver": "418"},
        "gpufleet_cuda": {"version": cuda, "path": f"/sw/compiler/cuda-{cuda}", **toolkit},
        "gpufleet_builds": [
            {"name": "tensorflow", "recipe": "tensorflow", "version": "1.12.2", "march": "haswell", "memory": "32G"},
            {"name": "horovod", "recipe": "horovod", "version": "0.16.1", "needs": "tensorflow"},
        ],
        "gpufleet_envs": {"name": "train", "python": "3.6", "builds": "horovod"},
    }
    result = gpufleet.plan(EXAMPLES_DIRECTORY / "rootless-hpc", offline=True, variables=legacy_variables)
    assert result.status == expected_status, result.errors


@pytest.mark.parametrize(("driver", "expected_verdicts"), [("auto", {"works", "warns"}), ("595", {"fails"})])
def test_tensorflow_17_10_on_p3_requires_old_driver(driver, expected_verdicts):
    stack = {"gpus": ["p3.2xlarge"], "images": ["nvcr.io/nvidia/tensorflow:17.10"]}
    assert gpufleet.check(**stack, driver=None if driver == "auto" else driver).verdict in expected_verdicts
