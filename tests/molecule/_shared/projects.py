"""This module packs the sample projects in tests/data as source archives."""

import shutil
from pathlib import Path

PROJECTS_DIRECTORY = Path(__file__).parents[2] / "data/projects"


def build_project_archive(name: str, directory: Path) -> str:
    """Write the project `name` into `directory` as a .tar.gz file and return its path."""
    return shutil.make_archive(str(directory / name), "gztar", PROJECTS_DIRECTORY, name)
