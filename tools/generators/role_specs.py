"""Generates each role's argument specs."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from ansible_collections.gpufleet.stack.plugins.module_utils._utils import filesystem
from ansible_collections.gpufleet.stack.plugins.plugin_utils._config.base import VARIABLE_PREFIX, BaseConfig
from ansible_collections.gpufleet.stack.plugins.plugin_utils._feature_registry import FEATURES, Declaration

from .common import NOTICE, ROOT, format_yaml
from .variable_docs import document_variable


def generate_files() -> dict[Path, str]:
    variables = {feature.role_name: (*feature.variables, *feature.related_variables) for feature in FEATURES}
    listed_names = {name for names in variables.values() for name in names}
    variables["upgrade"] = ("driver", "gpu")
    variables["preflight"] = tuple(name for name in BaseConfig.model_fields if name not in listed_names)
    return {
        ROOT / "roles" / role_name / "meta/argument_specs.yml": _render_specs(role_name, names)
        for role_name, names in variables.items()
    }


def _render_specs(role_name: str, variable_names: Iterable[str]) -> str:
    metadata = yaml.safe_load((ROOT / "roles" / role_name / "meta/main.yml").read_text("utf-8"))
    options = {f"{VARIABLE_PREFIX}{name}": document_variable(Declaration.model_fields[name]) for name in variable_names}
    # Not preflight's `main`: Ansible would evaluate the variables there, before gpufleet can explain an error.
    entry_point = "plan" if role_name == "preflight" else "main"
    description = metadata["galaxy_info"]["description"]
    spec = {"short_description": description, "options": options | _document_defaults(role_name)}
    return f"---\n# {NOTICE}\n" + format_yaml({"argument_specs": {entry_point: spec}})


def _document_defaults(role_name: str) -> dict[str, Any]:
    """Document each variable in the defaults of `role_name` that has a comment."""
    defaults = filesystem.read_regular_file(ROOT / "roles" / role_name / "defaults/main.yml")
    return {
        name: {"type": "raw", "description": f"{comment[0].upper()}{comment[1:]}. Default `{default}`."}
        for name, default, comment in re.findall(r"(?m)^(\w+): (.+?) # (.+)$", defaults)
    }
