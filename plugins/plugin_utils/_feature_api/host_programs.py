"""Plans the Python programs that are installed on hosts. Their code is in module_utils, shared with the modules."""

import ast
from collections.abc import Sequence
from functools import cache
from pathlib import Path, PurePosixPath
from types import ModuleType

from ...module_utils._resources.files.resource import FileSpec

_SOURCE_ROOT = Path(__file__).parents[2] / "module_utils"
_LIBRARY_ROOT = PurePosixPath("/usr/local/lib/gpufleet")
_MARKER = "# Written by gpufleet.\n"
_LAUNCHER_TEMPLATE = """\
#!{python} -IB
# Written by gpufleet.
import sys

sys.path.insert(0, {library!r})
from gpufleet.{module} import main

main()
"""


@cache
def plan_program_files(
    path: str, module: ModuleType, python: str, libraries: PurePosixPath = _LIBRARY_ROOT
) -> tuple[FileSpec, ...]:
    """Return a copy of `module` and of all that it imports, and last the launcher at `path` that calls its `main`."""
    library = libraries / PurePosixPath(path).name
    module_name = module.__name__.partition(".module_utils.")[2]
    sources = _read_with_imports(_SOURCE_ROOT.joinpath(*module_name.split(".")).with_suffix(".py"), {})
    packages = {directory / "__init__.py": "" for source in sources for directory in source.parents}
    return (
        *(
            FileSpec(f"{library}/gpufleet/{name}", _MARKER + text)
            for name, text in sorted((packages | sources).items())
        ),
        FileSpec(path, _LAUNCHER_TEMPLATE.format(python=python, library=str(library), module=module_name), mode=0o755),
    )


def get_sibling_path(module: ModuleType, files: Sequence[FileSpec], name: str) -> str:
    """Return the host path of the file `name` beside the copy of `module` among `files`."""
    suffix = "/" + module.__name__.partition(".module_utils.")[2].replace(".", "/") + ".py"
    return next(str(PurePosixPath(file.path).with_name(name)) for file in files if file.path.endswith(suffix))


def _read_with_imports(path: Path, sources: dict[Path, str]) -> dict[Path, str]:
    """Add the text of `path` and of its relative imports to `sources`, by path relative to module_utils."""
    if (name := path.relative_to(_SOURCE_ROOT)) not in sources:
        sources[name] = path.read_text(encoding="utf-8")
        for node in ast.parse(sources[name]).body:
            if isinstance(node, ast.ImportFrom) and node.level:
                target = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
                for imported in [target / alias.name for alias in node.names] if target.is_dir() else [target]:
                    _read_with_imports(imported.with_suffix(".py"), sources)
    return sources
