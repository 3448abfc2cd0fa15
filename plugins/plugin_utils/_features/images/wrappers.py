"""Plans the wrappers that an image's module puts on PATH. They are files: `srun` cannot run a shell function."""

import hashlib
import re
import shlex
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Self

from ....module_utils._resources.files.resource import FileSpec
from ....module_utils._resources.generations.wrappers import get_image_wrapper_root
from ....module_utils._utils.process import SYSTEM_PATH
from ..._feature_api.resolved_prefix import ResolvedArchPrefix
from ..._feature_api.templates import render_template
from . import apptainer
from .config import ImageConfig, ImagesConfig

_APPTAINER_SUBCOMMANDS = ("exec", "run", "shell")
_LIVE_LINK_NAME = "live"


@dataclass(frozen=True)
class _QuotedBindMount:
    """Holds the parts of a bind mount, quoted for the shell."""

    variable: str  # the environment variable that the source starts with, or ""
    source: str
    suffix: str  # the destination and options, with their leading colon

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Parse `text`, an entry of `binds`."""
        source, colon, destination = text.partition(":")
        variable = match[1] if (match := re.match(r"\$(\w+)", source)) else ""
        path = source.removeprefix(f"${variable}")
        quoted_source = (f'"${variable}"' if variable else "") + (shlex.quote(path) if path else "")
        return cls(variable, quoted_source, shlex.quote(colon + destination) if colon else "")


def plan_wrapper_files(
    resolved_prefix: ResolvedArchPrefix[ImagesConfig], image: ImageConfig, sif_path: str
) -> tuple[PurePosixPath, list[FileSpec]]:
    """Return the directory in `resolved_prefix` and the files of the wrappers that run `image` from `sif_path`.

    The directory's name is a hash of the wrappers, so a running job keeps the image that it started with.
    """
    base_name = image.name.partition("/")[0]
    arguments_by_wrapper: dict[str, tuple[str, ...]] = {
        **{f"{base_name}-{subcommand}": (subcommand,) for subcommand in _APPTAINER_SUBCOMMANDS},
        **{PurePosixPath(command).name: ("exec", command) for command in image.commands},
    }
    live_link = get_image_wrapper_root(resolved_prefix.root, image.name) / _LIVE_LINK_NAME
    options = ("--nv", *image.options) if image.gpu else image.options
    scripts = {
        wrapper_name: render_template(
            "images",
            "wrapper.sh",
            name=image.name,
            arch=resolved_prefix.arch_prefix.arch,
            prefix=resolved_prefix.prefix,
            system_path=SYSTEM_PATH,
            runtime=apptainer.get_launcher_path(resolved_prefix),
            environment=({} if image.user_site else {"PYTHONNOUSERSITE": "1"}) | image.environment,
            binds=list(map(_QuotedBindMount.from_text, image.binds)),
            program=wrapper_name,
            twin=live_link.relative_to(resolved_prefix.root) / wrapper_name,
            action=subcommand,
            words=(*options, sif_path, *command),
        )
        for wrapper_name, (subcommand, *command) in arguments_by_wrapper.items()
    }
    directory = live_link.with_name(hashlib.sha256("".join(scripts.values()).encode()).hexdigest()[:12])
    files = [FileSpec(str(directory / name), script, mode=0o755) for name, script in scripts.items()]
    return directory, [*files, FileSpec(str(live_link), link_target=str(directory))]
