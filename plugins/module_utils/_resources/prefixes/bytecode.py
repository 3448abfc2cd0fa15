"""Compiles the Python files of a prefix, where users may lack write access. Each package is compiled once per host.

Compiling takes far longer than linking. Source files are hard links into the installers' caches, with the same size and
mtime in every prefix, so the bytecode of one prefix is valid in the next.
"""

from __future__ import annotations

import hashlib
import os
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from ..._core.host_context import HostContext
from ..._utils import filesystem
from . import contents

WORKER_COUNT = min(os.cpu_count() or 1, 8)


def ensure_bytecode(host: HostContext, prefix: Path, manifest: contents.Manifest) -> None:
    """Create the missing .pyc files of the packages in `manifest` below `prefix`, from the cache where possible."""
    site_packages = contents.find_site_packages(prefix)
    relative_directory = f"{site_packages.relative_to(prefix)}/"
    tag = "cpython-" + site_packages.parent.name.removeprefix("python").replace(".", "").rstrip("t")
    cache_misses: dict[Path, dict[str, str]] = {}
    for signatures in manifest.values():
        sources = sorted(file for file in signatures if file.startswith(relative_directory) and file.endswith(".py"))
        missing = {file: pyc for file in sources if not os.path.exists(pyc := _get_pyc_path(f"{prefix}/{file}", tag))}
        if not missing:
            continue
        key = _compute_cache_key(prefix, {file: signatures[file] for file in missing})
        if (cache_entry := host.cache_directory / "bytecode" / key).is_dir():
            _restore_from_cache(cache_entry, list(missing.values()))
        else:
            cache_misses[cache_entry] = missing
    _compile_sources(host, prefix, [f"{prefix}/{file}" for missing in cache_misses.values() for file in missing])
    for cache_entry, missing in cache_misses.items():
        _save_to_cache(cache_entry, list(missing.values()))


def _compute_cache_key(prefix: Path, sources: contents.FileSignatures) -> str:
    """Hash the signatures and contents of `sources`.

    Two releases can have identical sizes and mtimes, and Python validates bytecode only by those.
    """
    digest = hashlib.sha256(repr(sources).encode())
    for file in sources:
        with suppress(OSError), open(f"{prefix}/{file}", "rb") as source:  # a symlink may be dangling
            digest.update(source.read())
    return digest.hexdigest()


def _get_pyc_path(source: str, tag: str) -> str:
    directory, _, name = source.rpartition("/")
    return f"{directory}/__pycache__/{name.removesuffix('.py')}.{tag}.pyc"


def _compile_sources(host: HostContext, prefix: Path, sources: Sequence[str]) -> None:
    def compile_shard(shard_index: int) -> None:
        list_file = host.scratch_directory / f"sources-{shard_index}.txt"
        filesystem.write_file(list_file, "\n".join(sources[shard_index::WORKER_COUNT]))
        # Exit status 1 is expected: packages ship templates and files for other Python versions that do not compile.
        host.run_command(
            [prefix / "bin/python", "-I", "-m", "compileall", "-qq", "-i", list_file], allowed_statuses=(0, 1)
        )

    with ThreadPoolExecutor(WORKER_COUNT) as pool:
        list(pool.map(compile_shard, range(min(WORKER_COUNT, len(sources)))))


def _restore_from_cache(cache_entry: Path, pyc_paths: Sequence[str]) -> None:
    cached_files = {pyc_paths[int(index)]: f"{cache_entry}/{index}" for index in os.listdir(cache_entry)}
    for directory in set(map(os.path.dirname, cached_files)):
        os.makedirs(directory, exist_ok=True)
    for path, source in cached_files.items():
        _link_or_copy(source, path)


def _save_to_cache(cache_entry: Path, pyc_paths: Sequence[str]) -> None:
    temporary_directory = cache_entry.with_suffix(".new")
    filesystem.remove_tree(temporary_directory)
    temporary_directory.mkdir(parents=True)
    for index, path in enumerate(pyc_paths):
        if os.path.exists(path):
            _link_or_copy(path, f"{temporary_directory}/{index}")
    filesystem.remove_tree(cache_entry)
    temporary_directory.rename(cache_entry)


def _link_or_copy(source: str, destination: str) -> None:
    try:
        os.link(source, destination)
    except FileExistsError:
        pass  # two packages contain this file
    except OSError:
        shutil.copyfile(source, destination)  # the cache is on another file system
