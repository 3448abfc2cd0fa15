"""Pulls, uploads or builds container images as SIF files, and publishes each file only when it is complete.

Each SIF that gpufleet created has a record beside it. A SIF without a record is never removed.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Optional

from ..._core.change import Change
from ..._core.host_context import HostContext, format_download_progress
from ..._core.resource_type import ResourceType
from ..._core.uploads import Upload
from ..._utils import filesystem
from ..._utils.errors import HostError, RecoverableError
from ..._utils.oci_client import NGC_USERNAME, OCI_ARCHITECTURES
from ..._utils.process import SYSTEM_PATH
from ..._utils.serialization import SecretId, store_as
from ..generations.records import get_generation_record_path
from . import sif

BASE_IMAGE_FILE_TEMPLATE = ".base-{}.sif"  # the file name by which a definition refers to a base image
_SCRATCH_SIZE_FACTOR = 5  # multiplies the download size: the layers, their extracted files and the SIF


@dataclass(frozen=True)
class ImagePullSpec:
    """An image in a registry, and the credentials to pull it with."""

    reference: str = field(metadata=store_as("source"))
    """The image reference."""
    size: int = 0
    """The total size of the layers in bytes."""
    secret_id: SecretId = field(default="", metadata=store_as("key"))
    """The entry of O(site.keys) to log in with."""
    username: str = NGC_USERNAME
    """The registry user name. Defaults to that of NGC."""


@dataclass(frozen=True)
class ImageSpec:
    """A SIF file that comes from `pull`, `file` or `definition`. Without any of them, the site provides the file."""

    name: str
    """The name of the image's module."""
    path: str = ""
    """The path of the SIF file. A different image requires a different path."""
    arch: str = ""
    """The expected CPU architecture of the image."""
    executable: str = field(default="", metadata=store_as("program"))
    """The path of the Apptainer or Singularity executable."""
    pull: Optional[ImagePullSpec] = None
    """An image in a registry."""
    file: Optional[Upload] = None
    """A SIF on the controller."""
    definition: str = ""
    """The content of a definition file."""
    base_images: tuple[ImagePullSpec, ...] = field(default=(), metadata=store_as("bases"))
    """The images to pull before the build. The definition refers to them as C(.base-0.sif) and so on."""
    context_files: tuple[Upload, ...] = field(default=(), metadata=store_as("context"))
    """Files on the controller that the C(%files) section of the definition refers to by base name."""


def plan_image_changes(host: HostContext, specs: tuple[ImageSpec, ...]) -> Iterator[Change]:
    """Yield a change for each image in `specs` whose SIF file on `host` is missing or damaged."""
    images_by_path = {image.path: image for image in reversed(specs)}
    for image in reversed(images_by_path.values()):
        if not (image.pull or image.file or image.definition):
            _require_existing_sif(image)
        elif not _is_sif_intact(Path(image.path)):
            if not (image.file or image.executable):
                raise HostError("This host has no Apptainer or Singularity. Set path or install in gpufleet_apptainer.")
            if error_message := _get_disk_space_error(host, image):
                host.notices.append(f"Not enough disk space for image {image.name}: {error_message}")
            verb = "pull" if image.pull else "send" if image.file else "build"
            arch_suffix = f" for {image.arch}" if _is_foreign_arch(image) else ""
            uploads = (image.file,) if image.file else image.context_files
            yield Change(
                f"{verb} image {image.name}{arch_suffix}", partial(_create_sif, host, image), required_uploads=uploads
            )


def _is_sif_intact(path: Path) -> bool:
    signature = filesystem.get_file_signature(path)
    return bool(signature) and signature == filesystem.read_record(get_generation_record_path(path)).get("signature")


def _is_foreign_arch(image: ImageSpec) -> bool:
    return image.arch not in ("", os.uname().machine)


def _require_existing_sif(image: ImageSpec) -> None:
    if not os.path.isfile(image.path):
        raise HostError(f"The image {image.name} does not exist at {image.path}. Copy it there, or use file.")
    sif.validate_sif(image.path, image.arch)


def _create_sif(host: HostContext, image: ImageSpec) -> None:
    if error_message := _get_disk_space_error(host, image):
        raise RecoverableError(error_message)
    path = Path(image.path)
    # Work in a subdirectory, since a killed Apptainer leaves temporary files behind.
    temporary_path = path.parent / ".new" / path.name
    filesystem.remove_tree(temporary_path.parent)
    temporary_path.parent.mkdir(parents=True)
    try:
        if image.pull:
            _pull_image(host, image, image.pull, temporary_path)
        elif image.file:
            host.upload_store.copy_verified_file(image.file, temporary_path)
        else:
            _build_image(host, image, temporary_path)
        sif.validate_sif(temporary_path, image.arch)
        temporary_path.chmod(0o755)
        with temporary_path.open("rb") as file:
            os.fsync(file.fileno())
        filesystem.write_record(
            get_generation_record_path(path), name=image.name, signature=filesystem.get_file_signature(temporary_path)
        )
        temporary_path.replace(path)
    except HostError as error:
        raise RecoverableError(error) from error
    finally:
        filesystem.remove_tree(temporary_path.parent)


def _pull_image(host: HostContext, image: ImageSpec, pull: ImagePullSpec, path: Path) -> None:
    layer_cache = host.scratch_directory / ".layers"
    settings = {"CACHEDIR": str(layer_cache)}
    if pull.secret_id:
        settings |= {"DOCKER_USERNAME": pull.username, "DOCKER_PASSWORD": host.settings.secrets[pull.secret_id]}
    arch_options = ["--arch", OCI_ARCHITECTURES[image.arch]] if _is_foreign_arch(image) else []
    host.run_command(
        [image.executable, "pull", "--force", *arch_options, path, f"docker://{pull.reference}"],
        environment_variables=_build_environment_variables(host, image, settings),
        format_progress=lambda _: format_download_progress(filesystem.get_directory_size(layer_cache), pull.size),
    )
    filesystem.remove_tree(layer_cache)


def _build_image(host: HostContext, image: ImageSpec, path: Path) -> None:
    """Build `image` at `path`. The base images are pulled first, so the definition's scripts cannot read a secret."""
    base_paths = [
        host.scratch_directory / BASE_IMAGE_FILE_TEMPLATE.format(index) for index in range(len(image.base_images))
    ]
    for pull, base_path in zip(image.base_images, base_paths):
        _pull_image(host, image, pull, base_path)
    for upload in image.context_files:
        host.upload_store.copy_verified_file(upload, host.scratch_directory / Path(upload.source).name)
    filesystem.write_file(definition := host.scratch_directory / ".definition", image.definition)
    settings = {"DISABLE_CACHE": "true"}
    if not shutil.which("newuidmap", path=SYSTEM_PATH):  # Apptainer then maps only the current uid to root
        settings["IGNORE_SUBUID"] = "true"
    variables = _build_environment_variables(host, image, settings)
    is_singularity = "singularity" in host.run_command([image.executable, "--version"], environment_variables=variables)
    fakeroot_options = ["--fakeroot"] if is_singularity and os.geteuid() else []  # Apptainer implies it
    host.run_command(
        [image.executable, "build", "--force", *fakeroot_options, path, definition], environment_variables=variables
    )
    for base_path in base_paths:
        base_path.unlink()


def _build_environment_variables(host: HostContext, image: ImageSpec, settings: dict[str, str]) -> dict[str, str]:
    """Return `settings` as both APPTAINER_* and SINGULARITY_* variables, since either tool may have the other's name.

    The variables also redirect all writes from /tmp and the home directory to the scratch directory.
    """
    settings = {"TMPDIR": str(host.scratch_directory), "CONFIGDIR": str(host.scratch_directory / ".config"), **settings}
    variables = {f"{tool}_{name}": value for tool in ("APPTAINER", "SINGULARITY") for name, value in settings.items()}
    return variables | {"HOME": str(host.scratch_directory), "PATH": f"{Path(image.executable).parent}:{SYSTEM_PATH}"}


def _get_disk_space_error(host: HostContext, image: ImageSpec) -> str:
    """Return an error message if the image or scratch directory is too small for `image`, or else an empty string."""
    download_size = sum(pull.size for pull in filter(None, (image.pull, *image.base_images)))
    sif_size = image.file.size if image.file else download_size
    scratch_directory = _find_existing_ancestor(host.scratch_directory)
    image_directory = _find_existing_ancestor(Path(image.path).parent)
    is_same_device = scratch_directory.stat().st_dev == image_directory.stat().st_dev
    scratch_size = download_size * _SCRATCH_SIZE_FACTOR + sif_size * is_same_device
    for directory, required, fix in (
        (image_directory, sif_size, "Free some space."),
        (scratch_directory, scratch_size, "Free some space, or set gpufleet_scratch to a larger disk."),
    ):
        if (free := shutil.disk_usage(directory).free) < required:
            return f"{directory} has {free // 10**6} MB free, but {required // 10**6 + 1} MB are required. {fix}"
    return ""


def _find_existing_ancestor(directory: Path) -> Path:
    return next(ancestor for ancestor in (directory, *directory.parents) if ancestor.exists())


IMAGES = ResourceType("images", tuple[ImageSpec, ...], plan_image_changes)
"""Provide container images as SIF files.

Pulls, copies or builds each image. Without O(images[].pull), O(images[].file) or O(images[].definition), it only
validates the existing file.

Checks the free disk space, works in the scratch directory, and publishes a file only when it is complete.

Examples:
    - name: Pull a public image
      gpufleet.stack.images:
        site: {prefix: /opt/gpufleet}
        images:
          - name: cuda
            path: /opt/gpufleet/x86_64/images/cuda-12.4.1.sif
            pull: {source: "nvcr.io/nvidia/cuda:12.4.1-base-ubuntu22.04"}
            program: /usr/bin/apptainer
"""
