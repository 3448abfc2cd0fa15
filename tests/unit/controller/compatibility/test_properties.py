"""Tests invariants on seeded random stacks.

The rules depend only on a GPU's attributes, so one GPU represents each distinct set of attributes.
"""

import random
from dataclasses import replace

import pytest

from ansible_collections.gpufleet.stack.plugins.plugin_utils._compatibility import (
    Stack,
    check_compatibility,
    load_tables,
    pin_wheels,
    resolve_stack,
)

ROUND_COUNT = 2
REPRESENTATIVE_GPUS = sorted(
    {replace(gpu, name=gpu.name.startswith("GeForce"), pci_ids=()): gpu.name for gpu in load_tables().gpus}.values()
)
VERSIONS_BY_PART = {
    "glibc": ["2.17", "2.28", "2.41"],
    "driver": ["384", "418.87", "450.51", "470", "525", "535.54.03", "550", "570", "580", "595", "620", "700"],
    "kernel_modules": ["open", "proprietary"],
    "cuda": ["9.0", "10.1", "11.0", "11.4.0", "11.8", "12.1", "12.9", "13.0", "13.5", "14"],
    "cudnn": ["7.6.5", "8.0", "8.9", "9.3", "9.10", "9.29"],
    "nccl": ["2.2", "2.18", "2.32"],
    "gcc": ["6", "9.4", "13", "16"],
    "python": ["3.6", "3.8", "3.11", "3.14"],
}
WHEELS = [
    ("torch",), ("torch==1.3.1",), ("torch==1.12.1+cu113",), ("torch==2.8.0", "torchvision==0.23.0"),
    ("torch==2.5.1+cu128",), ("torch==2.11.0", "torchaudio==2.8.0"), ("torch==2.8.0+cpu",),
    ("torch==2.16.0", "jax[cuda12]"), ("torch==2.4.0", "tensorflow[and-cuda]==2.18.0"), ("pytorch==2.1",),
    ("torch==2.2.0", "torch==2.3.0"), ("tensorflow-cpu",), ("torch==2.2.2", "nvidia-nccl-cu12==2.18.1"),
    ("tensorflow",), ("tensorflow==1.14.0",), ("tensorflow==2.4.*",), ("tensorflow[and-cuda]==2.21.0",),
    ("jax==0.6.2", "jaxlib==0.6.2"), ("jax[cuda13]",), ("jax==0.2.25", "jaxlib==0.1.74+cuda11.cudnn82"),
    ("jax==0.10.2", "jax-cuda12-plugin[with-cuda]==0.10.2", "nvidia-cudnn-cu12==9.29.0.40"),
]  # fmt: skip
IMAGES = [
    "nvcr.io/nvidia/tensorflow:17.10",
    "nvcr.io/nvidia/pytorch:25.02-py3",
    "nvidia/cuda:12.8.1-base-ubuntu24.04",
    "pytorch/pytorch:2.8.0-cuda12.8-cudnn9-runtime",
    "tensorflow/tensorflow:2.15.0",
]


def build_random_stack(gpu, rng):
    parts = {part: rng.choice(values) for part, values in VERSIONS_BY_PART.items() if rng.random() < 0.4}
    return Stack(
        gpus=(gpu, *rng.sample(REPRESENTATIVE_GPUS, rng.random() < 0.25)),
        arch="aarch64" if rng.random() < 0.15 else "x86_64",
        pip=rng.choice(WHEELS) if rng.random() < 0.7 else (),
        images=tuple(rng.sample(IMAGES, rng.random() < 0.25)),
        **parts,
    )


def filter_errors(findings):
    return [finding for finding in findings if finding.severity == "error"]


@pytest.mark.parametrize("gpu", REPRESENTATIVE_GPUS)
def test_fixes_resolve_their_findings(gpu, tables, today):
    """Check that each fix removes its finding and adds no error, and that the fixes converge to no error."""
    rng = random.Random(gpu)
    for _ in range(ROUND_COUNT):
        stack = build_random_stack(gpu, rng)
        findings = check_compatibility(stack, tables, today)
        for finding in findings:
            assert finding.changes or finding.severity != "error", (stack, finding)
            if finding.changes:
                after = check_compatibility(stack.changed(finding.changes), tables, today)
                assert finding.message not in [other.message for other in after], (stack, finding)
                assert len(filter_errors(after)) <= len(filter_errors(findings)) - (finding.severity == "error"), (
                    stack,
                    finding,
                )
        for _ in filter_errors(findings):
            stack = stack.changed(change for finding in filter_errors(findings)[:1] for change in finding.changes)
            findings = check_compatibility(stack, tables, today)
        assert not filter_errors(findings), stack


@pytest.mark.parametrize("gpu", REPRESENTATIVE_GPUS)
def test_resolve_stack_adds_no_error(gpu, tables, today):
    rng = random.Random(gpu)
    for _ in range(ROUND_COUNT):
        stack = replace(
            build_random_stack(gpu, rng), pip=rng.choice([("torch", "torchvision"), ("tensorflow",), ("jax",)])
        )
        original_codes = {finding.code for finding in filter_errors(check_compatibility(stack, tables, today))}
        assert {
            finding.code for finding in filter_errors(resolve_stack(stack, tables, today).findings)
        } <= original_codes, stack


def test_resolve_stack_finds_driver_and_toolkit_for_every_gpu(tables, today):
    for gpu in tables.gpus:
        resolution = resolve_stack(Stack(gpus=(gpu.name,)), tables, today)
        assert resolution.resolved.driver, gpu
        assert resolution.resolved.cuda, gpu
        expected_codes = ["driver-end-of-life"] if gpu.architecture == "Kepler" else []
        assert [finding.code for finding in resolution.findings] == expected_codes


@pytest.mark.parametrize("gpu", REPRESENTATIVE_GPUS)
@pytest.mark.parametrize("framework", ["torch", "tensorflow", "jax"])
def test_pin_wheels_selects_compatible_build_for_unpinned_framework(gpu, framework, tables, today):
    """Check that `framework` stays unpinned only for Kepler, which most builds do not support."""
    stack = Stack(gpus=(gpu,), pip=(framework,))
    pinned = tuple(wheel.requirement for wheel in pin_wheels(stack, tables, today))
    if pinned == stack.pip:
        assert tables.get_gpu(gpu).architecture == "Kepler"
    else:
        assert not filter_errors(resolve_stack(replace(stack, pip=pinned), tables, today).findings)


@pytest.mark.parametrize("gpu", ["GTX 1080", "V100", "T4", "A100", "H100", "B200", "RTX 5090"])
@pytest.mark.parametrize("other_frameworks", [("jax[cuda12]",), ("tensorflow[and-cuda]",), ("jax", "tensorflow")])
def test_resolve_stack_selects_mutually_compatible_frameworks(gpu, other_frameworks, tables, today):
    for pip in (("torch", *other_frameworks), (*other_frameworks, "torch")):
        resolution = resolve_stack(Stack(gpus=(gpu,), pip=pip), tables, today)
        assert all("==" in text for text in resolution.resolved.pip)
        assert {finding.code for finding in resolution.findings} <= {"ptx-only"}
