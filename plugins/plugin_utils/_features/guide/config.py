"""Defines `gpufleet_guide`: the site's additions to the users' guide."""

from pathlib import Path
from typing import Annotated, Literal, get_args

from pydantic import AfterValidator

from ..._config import scalars
from ..._config.base import BaseConfig
from ..._config.model import ConfigModel
from ..._config.scalars import OneOrMany, build_pattern_validator
from .access_config import AccessConfig

Chapter = Literal[
    "welcome", "connect", "machines", "software", "environments", "toolkits", "images", "ngc", "docker", "workspaces",
    "jobs", "mac", "gpu", "help",
]  # fmt: skip
CHAPTERS: tuple[Chapter, ...] = get_args(Chapter)


def _validate_directory(path: str) -> str:
    if not Path(path).is_dir():
        raise ValueError(f"{path} is not a directory. Paths are relative to the inventory.")
    return path


class GuideSectionConfig(ConfigModel):
    """Declares one chapter that the site has written."""

    file: scalars.ControllerTextFile
    """A Markdown file that starts with a `##` heading. It is included verbatim, not rendered as a template."""
    after: Chapter = "gpu"
    """The chapter that it follows."""


class GuideSettings(ConfigModel):
    """Declares the parts of the guide that are not derived from other variables."""

    title: str | None = None
    """The guide's heading."""
    contact: str | None = None
    """The contact for users who need help."""
    language: Annotated[
        str, build_pattern_validator(r"[a-z]{2,3}(-[A-Za-z0-9]+)*", "Give a language tag, like de or pt-BR.")
    ] = "en"
    """The language tag of the page."""
    sections: OneOrMany[GuideSectionConfig] = ()
    """The site's own chapters."""
    templates: Annotated[scalars.ControllerPath, AfterValidator(_validate_directory)] | None = None
    """A directory whose files replace those of the same name in `roles/guide/templates`."""


class GuideConfig(BaseConfig):
    """Defines the variables of the role guide."""

    guide: GuideSettings | None = None
    """The content of the users' guide that is not derived from the other variables."""
    access: AccessConfig | None = None
    """How users connect, for their guide and their SSH configuration. It changes no host."""
