"""Defines `gpufleet_images` and `gpufleet_apptainer`: container images and their runtime."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal, override

from pydantic import AfterValidator, ConfigDict, Field

from ..._config import scalars
from ..._config.issues import KeyPath, ValidationIssue
from ..._config.model import ConfigModel
from ..._config.scalars import OneOrMany, build_pattern_validator
from ..._config.targets import TargetedItemConfig
from ..ngc.config import NgcConfig
from . import definitions

RUNTIME_NAMES = ("apptainer", "singularity")

_SOURCE_KEYS = ("source", "path", "file", "definition")


def _reject_file_path(text: str) -> str:
    if text.endswith((".sif", ".simg", ".def")):
        raise ValueError(
            "This is a file. Use path for a SIF on the host, file for one on the controller, or definition."
        )
    return text


ContainerCommand = Annotated[
    str, build_pattern_validator(r"(?a)(/[\w.+@-]+)*/?\w[\w.+-]*", "Give a program's name, or its path in the image.")
]
BindMountText = Annotated[
    str,
    build_pattern_validator(
        r"(?a)(/[^:,\n]*|\$[A-Za-z_]\w*(/[^:,\n]*)?)(:/[^:,\n]*(:r[ow])?)?",
        "Write it like /scratch, /data:/mnt:ro or $SCRATCH, and list each by itself.",
    ),
]


class ApptainerConfig(ConfigModel):
    """Declares the container runtime."""

    path: scalars.HostPath | None = None
    """The site's own Apptainer or Singularity, if it is not on the standard PATH. gpufleet then installs none."""
    install: bool = True
    """Installs Apptainer for the machines that have neither program."""


class ImageSource(ConfigModel):
    """Declares the source of an image."""

    source: Annotated[scalars.ImageReference, AfterValidator(_reject_file_path)] | None = None
    """An image in a registry, which is locked by digest."""
    path: scalars.HostPath | None = None
    """A SIF on the host, which is used in place."""
    file: scalars.ControllerFile | None = None
    """A SIF on the controller, which is copied."""
    definition: Annotated[scalars.ControllerTextFile, AfterValidator(definitions.validate_definition_file)] | None = (
        None
    )
    """A definition file on the controller, which is built on the host."""
    context: OneOrMany[scalars.ControllerFile] = ()
    """Files on the controller that the definition's `%files` section refers to by their base names."""


class ImageConfig(ImageSource, TargetedItemConfig):
    """Declares one image, with its module and wrappers."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    name: scalars.ModuleName
    """The name of its module."""
    state: Literal["present", "absent"] = "present"
    """`absent` removes the module, its wrappers, and the SIFs that gpufleet created only for this image."""
    aarch64: ImageSource | None = None
    """The source for Arm machines. It is not needed for a registry tag that has both architectures."""
    variable: scalars.VariableName = "IMAGE"
    """The variable that the module sets to the SIF's path."""
    default: bool = False
    """Makes it the version that `module load` loads if none is given."""
    commands: OneOrMany[ContainerCommand] = ()
    """Programs of the image to put on PATH, in addition to `<name>-exec`, `<name>-run` and `<name>-shell`."""
    gpu: bool = True
    """The wrappers pass `--nv`."""
    binds: OneOrMany[BindMountText] = ()
    """Directories that the wrappers bind-mount if they exist: `/scratch`, `/data:/mnt:ro`, `$SCRATCH`."""
    options: OneOrMany[str] = ()
    """Additional options that the wrappers pass to Apptainer, like `--cleanenv`."""
    environment: dict[scalars.VariableName, str] = Field(default={})
    """Environment variables that the wrappers set inside the container."""
    user_site: bool = False
    """Lets Python in the wrappers import from `~/.local`, whose packages then shadow the image's."""

    def origin(self, arch: str) -> ImageSource:
        """Return the source of the image for the architecture `arch`."""
        return self.aarch64 if self.aarch64 and arch == "aarch64" else self


class ImagesConfig(NgcConfig):
    """Defines the variables of the role images."""

    images: OneOrMany[ImageConfig] = ()
    """Apptainer or Singularity images, each with a module."""
    apptainer: ApptainerConfig | None = None
    """Apptainer or Singularity. Images imply it."""

    @property
    @override
    def requires_native_prefix(self) -> bool:
        return bool(self.apptainer)


def validate_images(config: ImagesConfig) -> Iterator[ValidationIssue]:
    """Yield the issues in the sources and commands of the images in `config`."""
    for index, image in enumerate(config.images):
        key_path = ("images", index)
        if image.state == "present":
            yield from _validate_image_source(image, key_path)
        if image.aarch64:
            yield from _validate_image_source(image.aarch64, (*key_path, "aarch64"))
        names = [Path(command).name for command in image.commands]
        for name in sorted({name for name in names if names.count(name) > 1 or name in RUNTIME_NAMES}):
            message = f"A second program called {name} cannot go on PATH. Remove it."
            yield ValidationIssue((*key_path, "commands"), message)


def _validate_image_source(source: ImageSource, key_path: KeyPath) -> Iterator[ValidationIssue]:
    source_keys = [key for key in _SOURCE_KEYS if getattr(source, key)]
    if len(source_keys) != 1:
        yield ValidationIssue((*key_path, *source_keys[1:2]), "Give just one of source, path, file and definition.")
    if source.context and not source.definition:
        yield ValidationIssue((*key_path, "context"), "Only a definition uses context. Remove it.")
    if len({Path(file).name for file in source.context}) < len(source.context):
        yield ValidationIssue((*key_path, "context"), "Two of these files have the same name. Rename one.")
