"""Builds the files of a workspace: the built-in template, overlaid with the site's."""

import base64
import io
import os
import re
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from jinja2 import TemplateError

from ....module_utils._resources.workspaces.projects import ENV_FILE_PATH, WorkspaceTemplate
from ....module_utils._utils.errors import HostError
from ..._config.text_files import MAX_LIST_ITEMS
from ..._feature_api.templates import render_template, render_text
from .config import WorkspaceConfig

_BUILTIN_FILES = (
    "Dockerfile",
    "docker-compose.yml",
    "requirements.txt",
    ".env",
    ".dockerignore",
    ".gitignore",
    ".devcontainer/devcontainer.json",
    ".vscode/launch.json",
    "src/main.py",
)
_COMPOSE_FILES = tuple(f"repo/{name}.{suffix}" for name in ("compose", "docker-compose") for suffix in ("yaml", "yml"))
_EXCLUDED_NAMES = {".git", "__pycache__", ".DS_Store", ".gpufleet.json"}
_MAX_TEMPLATE_BYTES = 2**20  # every run compares the whole template with each host's
_PROJECT_NAME_LINE = "COMPOSE_PROJECT_NAME=${PROJECT_NAME}-${USER_ID}\n"


class InvalidTemplateError(HostError):
    """Reports an error in the site's template."""


class _TemplateEntry(NamedTuple):
    """Holds one file or directory of the site's template."""

    data: bytes | None  # None for a directory
    is_executable: bool


def build_workspace_template(workspace: WorkspaceConfig, values: Mapping[str, Any]) -> WorkspaceTemplate:
    """Return the files of `workspace`, with its Jinja templates rendered from `values`."""
    entries = _read_template_entries(workspace.template) if workspace.template else {}
    site_files, binary_paths = _convert_template_files(entries, values)
    builtin_files = {
        f"repo/{name}": render_template("workspaces", name.lstrip("."), **values) for name in _BUILTIN_FILES
    }
    builtin_env = builtin_files[ENV_FILE_PATH]
    directories = [path for path, entry in entries.items() if entry.data is None]
    if compose := _parse_compose_file(site_files):  # the site's template is a complete project
        builtin_files = {}
        if not _is_user_specific(compose.get("name")):
            builtin_env += _PROJECT_NAME_LINE
    else:
        directories.append("repo/dataset")
    if values["authorities"]:
        builtin_files["repo/.site-authorities.pem"] = values["authorities"]
    env_text = _merge_env_files(site_files.get(ENV_FILE_PATH, ""), builtin_env)
    files = builtin_files | site_files | {ENV_FILE_PATH: env_text}
    executable_paths = tuple(path.removesuffix(".j2") for path, entry in entries.items() if entry.is_executable)
    return WorkspaceTemplate(workspace.name, files, tuple(binary_paths), executable_paths, tuple(directories))


def find_compose_collisions(template: WorkspaceTemplate) -> Iterator[str]:
    """Yield each name and port in the Compose file of `template` that two users of a daemon or host cannot share."""
    for name, service in (_parse_compose_file(template.files).get("services") or {}).items():
        if not isinstance(service, dict):
            continue
        for key in ("container_name", "image") if "build" in service else ("container_name",):
            if key in service and not _is_user_specific(service[key]):
                yield f"{key} {service[key]} of {name}"
        for port in service.get("ports") or ():
            host_port = port.get("published", "") if isinstance(port, dict) else str(port).rpartition(":")[0]
            if re.fullmatch(r"(.*:)?[1-9][\d-]*", str(host_port)):
                yield f"port {host_port} of {name}"


def _convert_template_files(
    entries: Mapping[str, _TemplateEntry], values: Mapping[str, Any]
) -> tuple[dict[str, str], list[str]]:
    """Return the text of each file in `entries` by path, and the paths of the binary files, whose text is Base64."""
    files, binary_paths = {}, []
    for path, entry in entries.items():
        if entry.data is None:
            continue
        is_jinja = path.endswith(".j2")
        if (text := _decode_text(entry.data)) is not None:
            files[path.removesuffix(".j2")] = _render_template_file(path, text, values) if is_jinja else text
        elif is_jinja or path in (ENV_FILE_PATH, *_COMPOSE_FILES):
            raise InvalidTemplateError(f"{path} is not UTF-8 text. Save it as UTF-8.")
        else:
            files[path] = base64.b64encode(entry.data).decode()
            binary_paths.append(path)
    return files, binary_paths


def _is_user_specific(value: object) -> bool:
    return bool(re.search(r"\$\{?(USER_ID|USER|COMPOSE_PROJECT_NAME)\b", str(value)))


def _parse_compose_file(files: Mapping[str, str]) -> dict[str, Any]:
    """Return the content of the Compose file among `files`, which is empty if there is none."""
    if not (path := next((path for path in _COMPOSE_FILES if path in files), None)):
        return {}
    try:
        compose = yaml.load(files[path], yaml.BaseLoader)  # accepts Compose's own tags
    except yaml.YAMLError as error:
        raise InvalidTemplateError(f"{path} is not YAML: {' '.join(str(error).split())}. Correct it.") from error
    if not (isinstance(compose, dict) and isinstance(compose.get("services") or {}, dict)):
        raise InvalidTemplateError(f"{path} is not a Compose file. The document and its services must be maps.")
    return compose


def _merge_env_files(site_text: str, builtin_text: str) -> str:
    """Return `site_text`, followed by each variable of `builtin_text` that it lacks, with that variable's comment."""
    site_names = set(re.findall(r"(?m)^\s*(?:export\s+)?(\w+)\s*=", site_text))
    builtin_entries = re.finditer(r"(?m)^(?:#.*\n|\n)*(\w+)=.*\n", builtin_text)
    if site_text and not site_text.endswith("\n"):
        site_text += "\n"
    return site_text + "".join(entry[0] for entry in builtin_entries if entry[1] not in site_names)


def _decode_text(data: bytes) -> str | None:
    """Decode `data`, or return None if it is binary. CRLF and a BOM are removed: they break a script in a container."""
    try:
        return None if b"\0" in data else io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
    except UnicodeDecodeError:
        return None


def _render_template_file(path: str, text: str, values: Mapping[str, Any]) -> str:
    try:
        return render_text(text, **values)
    except TemplateError as error:
        raise InvalidTemplateError(f"{path} cannot be rendered: {error}. It can use {', '.join(values)}.") from error


@cache
def _read_template_entries(directory: str) -> dict[str, _TemplateEntry]:
    """Return the entries of `directory` by project path. It is the project root if it has a repo/, and else repo/."""
    path_prefix = "" if Path(directory, "repo").is_dir() else "repo/"
    entries: dict[str, _TemplateEntry] = {}
    total_bytes = 0
    try:
        for path in _walk_directory(Path(directory)):
            is_file = not path.is_dir()
            total_bytes += path.stat().st_size if is_file else 0
            if total_bytes > _MAX_TEMPLATE_BYTES:
                limit = f"{_MAX_TEMPLATE_BYTES // 2**20} MB"
                raise InvalidTemplateError(f"{directory} contains more than {limit}. Keep data out of it.")
            if is_file and not path.is_file():
                raise InvalidTemplateError(f"{path} is not a regular file. Remove it from the template.")
            if len(entries) >= MAX_LIST_ITEMS:
                raise InvalidTemplateError(f"{directory} has too many files: the limit is {MAX_LIST_ITEMS:,}.")
            entry = _TemplateEntry(path.read_bytes() if is_file else None, is_file and os.access(path, os.X_OK))
            entries[f"{path_prefix}{path.relative_to(directory)}"] = entry
    except OSError as error:
        raise InvalidTemplateError(f"{error.filename} cannot be read: {error.strerror}. Fix or remove it.") from error
    return entries


def _walk_directory(directory: Path) -> Iterator[Path]:
    for path in sorted(directory.iterdir()):
        if path.name not in _EXCLUDED_NAMES:
            yield path
            if path.is_dir():
                yield from _walk_directory(path)
