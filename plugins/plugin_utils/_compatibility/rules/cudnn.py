"""Checks cuDNN, whether it is installed on the host, bundled with a wheel or requested from pip."""

from collections.abc import Iterator

from ..._findings import Severity
from ..libraries import get_nvidia_dependencies
from ..parsed_stack import ParsedStack
from ..problems import CompatibilityProblem, build_unknown_release_problem
from ..requirements import ParsedRequirement
from ..stack import CUDA_SLOT, CUDNN_SLOT, StackChange, StackSlot
from ..tables.rows import FrameworkBuildRow
from ..versions import DottedVersion


def check_host_cudnn(parsed_stack: ParsedStack) -> Iterator[CompatibilityProblem]:
    """Check the host's cuDNN in `parsed_stack` against its CUDA toolkit and its GPUs."""
    cudnn, cuda = parsed_stack.cudnn, parsed_stack.cuda
    if not cudnn:
        return
    rows = [row for row in parsed_stack.tables.cudnn if cudnn.is_between(row.first, row.last)]
    majors = sorted({major for row in rows for major in row.cuda})
    if not rows:
        yield build_unknown_release_problem(f"cuDNN {cudnn}", CUDNN_SLOT)
    elif cuda and parsed_stack.toolkit and cuda.major not in majors:
        message = f"cuDNN {cudnn} is built for CUDA {' and '.join(map(str, majors))}, not for CUDA {cuda}."
        yield CompatibilityProblem("error", "cudnn-cuda-mismatch", message, (CUDNN_SLOT, CUDA_SLOT))
    yield from _check_gpu_support(parsed_stack, f"cuDNN {cudnn}", cudnn, CUDNN_SLOT)


def check_cudnn_wheels(parsed_stack: ParsedStack) -> Iterator[CompatibilityProblem]:
    """Check the nvidia-cudnn requirements in `parsed_stack` against its GPUs.

    A pin that only repeats a framework's dependency is checked with that framework.
    """
    builds = map(parsed_stack.find_build, parsed_stack.frameworks.values())
    required_versions = [
        build.cudnn.version
        for build in builds
        if build and build.own and build.cudnn and not build.cudnn.is_lower_bound
    ]
    for slot, pin in parsed_stack.select_requirements("cudnn").items():
        cudnn = _resolve_cudnn_version(parsed_stack, pin)
        if cudnn and not any(map(cudnn.matches_prefix, required_versions)):
            yield from _check_gpu_support(parsed_stack, f"cuDNN {cudnn}", cudnn, slot)


def _iter_pinned_cuda_majors(parsed_stack: ParsedStack) -> Iterator[int]:
    """Yield the CUDA major versions whose cuDNN package a framework pins exactly."""
    for requirement in parsed_stack.frameworks.values():
        build = parsed_stack.find_build(requirement)
        if build and build.cuda:
            dependencies = get_nvidia_dependencies(build, requirement.selector, parsed_stack.tables)
            if dependencies.get(f"cudnn-cu{build.cuda.version.major}", "").startswith("=="):
                yield build.cuda.version.major


def check_linked_cudnn(
    label: str, build: FrameworkBuildRow, cudnn: DottedVersion | None, slots: tuple[StackSlot, ...]
) -> Iterator[CompatibilityProblem]:
    """Check that `cudnn` satisfies `build`. The problem names `label` and refers to `slots`."""
    if build.cudnn and cudnn and (cudnn.major != build.cudnn.version.major or cudnn.is_below(build.cudnn.version)):
        min_version = build.cudnn.version
        message = f"{label} needs cuDNN {min_version} or a later {min_version.major}.x, not {cudnn}."
        yield CompatibilityProblem("error", "wheel-cudnn-mismatch", message, slots)


def check_bundled_cudnn(
    parsed_stack: ParsedStack, label: str, build: FrameworkBuildRow, slot: StackSlot
) -> Iterator[CompatibilityProblem]:
    """Check the cuDNN that pip installs for `build` against the GPUs in `parsed_stack`.

    An unsupported GPU is only a warning, since everything except convolutions still works.
    """
    if not (build.cuda and build.cudnn):
        return
    min_version, major = build.cudnn.version, build.cuda.version.major
    yield from _check_gpu_support(parsed_stack, f"The cuDNN {min_version} of {label}", min_version, slot, "warning")
    if not build.cudnn.is_lower_bound:
        return
    pins = {
        pin_slot: pin for pin_slot, pin in parsed_stack.select_requirements("cudnn").items() if pin.cuda_major == major
    }
    for pin_slot, pin in pins.items():
        yield from check_linked_cudnn(label, build, _resolve_cudnn_version(parsed_stack, pin), (pin_slot, slot))
    newer_rows = [row for row in parsed_stack.tables.cudnn if major in row.cuda and min_version.is_below(row.first)]
    is_pinned = pins or major in _iter_pinned_cuda_majors(parsed_stack)
    for entry, gpu in [] if is_pinned else sorted(parsed_stack.gpus.items(), key=lambda item: item[1].capability)[:1]:
        if unsupported_row := next((row for row in newer_rows if gpu.capability < row.min_capability), None):
            message = (
                f"{label} lets pip take cuDNN {unsupported_row.first} or later, which no longer supports the {gpu}."
            )
            upper_bound = StackChange("pip", None, f"nvidia-cudnn-cu{major}<{unsupported_row.first}")
            yield CompatibilityProblem("warning", "cudnn-needs-cap", message, (slot,), entry, changes=(upper_bound,))


def _check_gpu_support(
    parsed_stack: ParsedStack, label: str, cudnn: DottedVersion, slot: StackSlot, severity: Severity = "error"
) -> Iterator[CompatibilityProblem]:
    """Check that `cudnn` supports each GPU.

    A bare major version uses its oldest series, and a version newer than the tables uses their last row.
    """
    row = next(
        (row for row in parsed_stack.tables.cudnn if not row.last.is_below(cudnn)), parsed_stack.tables.cudnn[-1]
    )
    for entry, gpu in parsed_stack.gpus.items():
        if gpu.capability < row.min_capability:
            message = f"{label} no longer supports the {gpu}: it needs {row.min_capability}."
            yield CompatibilityProblem(severity, "cudnn-dropped-gpu", message, (slot,), entry)


def _resolve_cudnn_version(parsed_stack: ParsedStack, pin: ParsedRequirement) -> DottedVersion | None:
    """Return the version that `pin` names, or else the newest series in its range."""
    return pin.pinned_version or next(
        filter(pin.matches_version, parsed_stack.tables.list_cudnn_series(pin.cuda_major)), None
    )
