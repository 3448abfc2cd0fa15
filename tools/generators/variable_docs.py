"""Generates the variable reference and the JSON Schema."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from ansible_collections.gpufleet.stack.plugins.plugin_utils._config.base import VARIABLE_PREFIX, BaseConfig
from ansible_collections.gpufleet.stack.plugins.plugin_utils._config.issues import find_nested_model
from ansible_collections.gpufleet.stack.plugins.plugin_utils._feature_registry import FEATURES, Declaration

from .common import NOTICE, ROOT

_VARIABLE_NAMES = (*BaseConfig.model_fields, *(name for feature in FEATURES for name in feature.variables))


def generate_files() -> dict[Path, str]:
    return {ROOT / "docs/variables.md": "\n".join(_render_reference()), ROOT / "docs/schema.json": _render_schema()}


def document_variable(field: FieldInfo) -> dict[str, Any]:
    """Document `field` as a role's option. Its type is `raw`, which Ansible skips: only the model validates."""
    description = " ".join(filter(None, [field.description, *_describe_type(field)]))
    option: dict[str, Any] = {"type": "raw", "description": description}
    if model := find_nested_model(field.annotation):
        option["options"] = {name: document_variable(each) for name, each in model.model_fields.items()}
    return option


def _describe_type(field: FieldInfo) -> Iterator[str]:
    types = [field.annotation, *get_args(field.annotation)]
    if "tuple[" in str(field.annotation) and get_origin(field.annotation) is not dict:
        yield "A list."
    if field.is_required():
        yield "Required."
    if choices := [choice for each in types if get_origin(each) is Literal for choice in get_args(each)]:
        yield f"One of {', '.join(f'`{choice}`' for choice in choices)}."
    if isinstance(field.default, str):
        yield f"Default `{field.default}`."


def _render_reference() -> Iterator[str]:
    yield f"# Variables\n\n<!-- {NOTICE} -->\n\n[The declaration](declaration.md) gives the rules that all share."
    for name in _VARIABLE_NAMES:
        field = Declaration.model_fields[name]
        yield f"\n## `{VARIABLE_PREFIX}{name}`\n\n{document_variable(field)['description']}"
        if model := find_nested_model(field.annotation):
            yield "\n| Key | Meaning |\n|---|---|"
            yield from _render_rows(model, "")
    yield ""


def _render_rows(model: type[BaseModel], key_prefix: str) -> Iterator[str]:
    for name, field in model.model_fields.items():
        yield f"| `{key_prefix}{name}` | {document_variable(field)['description']} |"
        if nested_model := find_nested_model(field.annotation):
            yield from _render_rows(nested_model, f"{key_prefix}{name}.")


def _render_schema() -> str:
    """Render the schema of a file in group_vars or host_vars: it allows other variables, and suffixes on ours."""
    schema = Declaration.model_json_schema()
    document = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "$comment": NOTICE,
        "title": "gpufleet variables",
        "type": "object",
        "properties": {f"{VARIABLE_PREFIX}{name}": schema["properties"][name] for name in _VARIABLE_NAMES},
        "patternProperties": {
            f"^{VARIABLE_PREFIX}{name}__": {"$ref": f"#/properties/{VARIABLE_PREFIX}{name}"} for name in _VARIABLE_NAMES
        },
        "$defs": schema["$defs"],
    }
    return json.dumps(document, indent=2) + "\n"
