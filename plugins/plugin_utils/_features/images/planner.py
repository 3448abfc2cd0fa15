"""Plans the resources of the role images."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

from ....module_utils._resources.files.resource import FILES, FileSpec
from ....module_utils._resources.images import sif
from ....module_utils._resources.images.resource import BASE_IMAGE_FILE_TEMPLATE, IMAGES, ImagePullSpec, ImageSpec
from ....module_utils._resources.prefixes.resource import PREFIXES
from ....module_utils._utils.errors import HostError
from ..._feature_api.arch_prefix import ArchPrefix
from ..._feature_api.contexts import HostClassContext
from ..._feature_api.feature import TargetedRequirement
from ..._feature_api.resolved_prefix import EnvironmentModule, ResolvedArchPrefix
from ..._feature_api.resource import Resource
from ..._feature_api.templates import render_template
from ..._feature_api.uploads import build_upload
from ..._findings import Finding
from ..._lock.image_reference import ParsedImageReference
from ..._lock.records import RequirementSpec
from ..ngc import login_command
from ..ngc.config import find_site_credential
from . import apptainer, wrappers
from .config import ImageConfig, ImagesConfig, ImageSource
from .definitions import ApptainerDefinition


def list_prefix_requirements(arch_prefix: ArchPrefix[ImagesConfig]) -> Iterator[TargetedRequirement]:
    """Yield the requirement of each registry image that the images of `arch_prefix` are pulled or built from."""
    for image in _iter_present_images(arch_prefix):
        for reference in _list_registry_references(image.origin(arch_prefix.arch)):
            yield _get_image_requirement(image, reference), arch_prefix.get_target_hardware(image)


def list_findings(context: HostClassContext[ImagesConfig]) -> Iterator[Finding]:
    """Yield the findings about the container runtime and the image sources of `context`."""
    host_class = context.host_class
    yield from apptainer.check_apptainer_availability(host_class.arch_prefixes, context.solutions)
    if host_class.is_writer:
        for arch_prefix in host_class.arch_prefixes:
            for image in _iter_present_images(arch_prefix):
                yield from _check_image_source(image, arch_prefix.arch, host_class.hardware.arch)


def _check_image_source(image: ImageConfig, target_arch: str, host_arch: str) -> Iterator[Finding]:
    source = image.origin(target_arch)
    if source.definition and target_arch != host_arch:
        message = f"image {image.name}: a {host_arch} host cannot build it for {target_arch}."
        fix = "Restrict it with targets, or build it on such a machine and give that SIF under aarch64."
        yield Finding("error", "image-unfit", message, fix)
    if source.file:
        try:
            sif.validate_sif(source.file, target_arch)
        except HostError as error:
            message, _, fix = str(error).rpartition(". ")  # the last sentence is the fix
            yield Finding("error", "image-unfit", f"image {image.name}: {message}.", fix)


def plan_prefix(resolved_prefix: ResolvedArchPrefix[ImagesConfig]) -> Iterator[Resource[Any] | EnvironmentModule]:
    """Yield the container runtime and the images of `resolved_prefix`, with their wrappers and modules."""
    specs: list[ImageSpec] = []
    files: list[FileSpec] = []
    modules: list[EnvironmentModule] = []
    if apptainer.is_apptainer_required(resolved_prefix.arch_prefix):
        files += apptainer.plan_apptainer_files(resolved_prefix)
        files += login_command.plan_prefix_login_files(resolved_prefix)
    for image in resolved_prefix.declaration.images:
        if image.state == "absent":
            modules.append(EnvironmentModule(image.name, "", "", absent=True))
            continue
        spec = _build_image_spec(resolved_prefix, image)
        wrapper_directory, wrapper_files = wrappers.plan_wrapper_files(resolved_prefix, image, spec.path)
        description = f"{_format_image_title(image.origin(resolved_prefix.arch_prefix.arch))} as ${image.variable}"
        content = render_template(
            "images",
            "modulefile",
            about=description,
            variable=image.variable,
            path=spec.path,
            wrappers=wrapper_directory,
        )
        specs.append(spec)
        files += wrapper_files
        modules.append(EnvironmentModule(image.name, description, content, image.default))
    yield Resource(PREFIXES, apptainer.plan_apptainer_prefixes(resolved_prefix))
    yield Resource(IMAGES, tuple(specs))
    yield Resource(FILES, tuple(files))
    yield from modules


def _iter_present_images(arch_prefix: ArchPrefix[ImagesConfig]) -> Iterator[ImageConfig]:
    return (image for image in arch_prefix.declaration.images if image.state == "present")


def _list_registry_references(source: ImageSource) -> list[str]:
    if source.definition:
        return ApptainerDefinition.from_file(source.definition).base_images
    return [source.source] if source.source else []


def _get_image_requirement(image: ImageConfig, reference: str) -> RequirementSpec:
    return RequirementSpec(kind="images", name=image.name, source=reference)


def _format_image_title(source: ImageSource) -> str:
    return source.source or PurePosixPath(source.path or source.file or source.definition or "").name


def _build_image_spec(resolved_prefix: ResolvedArchPrefix[ImagesConfig], image: ImageConfig) -> ImageSpec:
    """Return the spec of `image`. The name of a SIF that gpufleet creates is a digest of its inputs."""
    source = image.origin(resolved_prefix.arch_prefix.arch)
    spec = ImageSpec(image.name, arch=resolved_prefix.arch_prefix.arch)
    if source.path:
        return replace(spec, path=resolved_prefix.expand_path(source.path))
    if source.file:
        upload = build_upload(source.file)
        return replace(spec, path=_get_sif_path(resolved_prefix, f"sha256:{upload.sha256}"), file=upload)
    spec = replace(spec, executable=apptainer.get_apptainer_executable(resolved_prefix))
    if source.source:
        pull = _build_pull_spec(resolved_prefix, image, source.source)
        return replace(spec, path=_get_sif_path(resolved_prefix, _get_pull_digest(pull)), pull=pull)
    definition = ApptainerDefinition.from_file(source.definition or "")
    text = definition.replace_base_images(BASE_IMAGE_FILE_TEMPLATE.format)
    base_images = tuple(_build_pull_spec(resolved_prefix, image, reference) for reference in definition.base_images)
    context_files = tuple(map(build_upload, source.context))
    inputs = [
        text,
        *map(_get_pull_digest, base_images),
        *(f"{PurePosixPath(upload.source).name} {upload.sha256}" for upload in context_files),
    ]
    path = _get_sif_path(resolved_prefix, f"sha256:{hashlib.sha256(repr(inputs).encode()).hexdigest()}")
    return replace(spec, path=path, definition=text, base_images=base_images, context_files=context_files)


def _get_sif_path(resolved_prefix: ResolvedArchPrefix[ImagesConfig], digest: str) -> str:
    return str(resolved_prefix.root / "images" / f"{digest.replace(':', '-')}.sif")


def _get_pull_digest(pull: ImagePullSpec) -> str:
    return pull.reference.partition("@")[2]


def _build_pull_spec(
    resolved_prefix: ResolvedArchPrefix[ImagesConfig], image: ImageConfig, reference: str
) -> ImagePullSpec:
    parsed = ParsedImageReference.parse(reference)
    record = resolved_prefix.solutions[_get_image_requirement(image, reference)].image
    assert record, "the solution of an image contains its digest"
    pull = ImagePullSpec(f"{parsed.registry}/{parsed.repository}@{record.digest}", record.size)
    credential = find_site_credential(resolved_prefix.declaration, parsed.registry)
    return replace(pull, secret_id=credential.secret_id, username=credential.username) if credential else pull
