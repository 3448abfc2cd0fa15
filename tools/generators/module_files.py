"""Generates the module of each resource type, the documented options of the other modules, and their routing."""

import ast
import dataclasses
import importlib
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

from ansible_collections.gpufleet.stack import plugins
from ansible_collections.gpufleet.stack.plugins.module_utils._core.argument_spec import (
    build_argument_spec,
    build_option_spec,
)
from ansible_collections.gpufleet.stack.plugins.module_utils._core.host_context import HostSettings
from ansible_collections.gpufleet.stack.plugins.module_utils._core.resource_type import ResourceType
from ansible_collections.gpufleet.stack.plugins.module_utils._resource_types import RESOURCE_TYPES
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.serialization import (
    get_field_types,
    get_fields_by_key,
)

from .common import NOTICE, ROOT, format_yaml
from .docstrings import get_attribute_docstrings

_MODULES = ROOT / "plugins/modules"
_DOCUMENTED_KEYS = ("type", "elements", "choices", "default", "required")
_SITE_DESCRIPTION = "The directories that gpufleet uses on this host, and how the host reaches the network."
_RESOURCE_MODULE = '''\
#!/usr/bin/python
# {notice} Edit {constant} in {source}.
from __future__ import annotations

DOCUMENTATION = r"""
{documentation}"""

EXAMPLES = r"""
{examples}
"""

RETURN = r"""
changes:
  description: What was changed, or would be in check mode.
  returned: always
  type: list
  elements: str
notices:
  description: What the admin should know, such as a change that is deferred.
  returned: always
  type: list
  elements: str
"""

from ..module_utils._core.module_runner import run_resource_module
from ..{import_path} import {constant}

if __name__ == "__main__":
    run_resource_module({constant})
'''


def generate_files() -> dict[Path, str]:
    texts = dict(_generate_resource_modules())
    routed_names = [path.stem for path in texts]
    for path in sorted(set(_MODULES.glob("*.py")) - texts.keys()):
        if options := _document_action_options(path.stem):
            texts[path] = _replace_options(path, options)
        elif not (ROOT / "plugins/action" / path.name).exists() and (options := _document_query_option(path)):
            texts[path] = _replace_options(path, options)
            routed_names.append(path.stem)
    fragment = ROOT / "plugins/doc_fragments/site.py"
    texts[fragment] = _replace_options(fragment, {"site": _document_option(HostSettings, _SITE_DESCRIPTION)})
    return texts | _generate_routing(routed_names)


def _generate_resource_modules() -> Iterator[tuple[Path, str]]:
    """Yield the path and text of each resource type's module, except one that is written by hand."""
    for name, resource_type in RESOURCE_TYPES.items():
        path = _MODULES / f"{name}.py"
        if not path.exists() or f"{NOTICE} Edit" in path.read_text("utf-8"):
            yield path, _render_resource_module(resource_type)


def _render_resource_module(resource_type: ResourceType[Any]) -> str:
    source_module = importlib.import_module(resource_type.plan_changes.__module__)
    import_path = source_module.__name__.removeprefix(f"{plugins.__name__}.")
    constant = resource_type.name.upper()
    description, _, examples = get_attribute_docstrings(source_module).get(constant, "").partition("\nExamples:\n")
    if not examples:
        raise SystemExit(f"{import_path}: expected a docstring below {constant}, with a section `Examples:`.")
    summary, *paragraphs = (" ".join(paragraph.split()) for paragraph in description.strip().split("\n\n"))
    documentation = {
        "module": resource_type.name,
        "short_description": summary.removesuffix("."),
        "description": paragraphs or [summary],
        "author": "The gpufleet maintainers",
        "extends_documentation_fragment": ["gpufleet.stack.site"],
        "options": {resource_type.name: _document_option(resource_type.spec_type, "The desired state.")},
    }
    return _RESOURCE_MODULE.format(
        notice=NOTICE,
        constant=constant,
        source=import_path.replace(".", "/") + ".py",
        import_path=import_path,
        documentation=format_yaml(documentation),
        examples=textwrap.dedent(examples),
    )


def _document_action_options(name: str) -> dict[str, Any]:
    """Document the `options_type` of the action plugin `name`, if there is one."""
    if not (ROOT / f"plugins/action/{name}.py").exists():
        return {}
    options_type = importlib.import_module(f"{plugins.__name__}.action.{name}").ActionModule.options_type
    return _document_fields(options_type) if options_type else {}


def _document_query_option(path: Path) -> dict[str, Any]:
    """Document the option that the module at `path` passes to `run_query_module`, if it calls that."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        match node:
            case ast.Call(func=ast.Name(id="run_query_module"), args=[ast.Constant(value=name), type_expression, _]):
                module = importlib.import_module(f"{plugins.__name__}.modules.{path.stem}")
                spec_type = eval(ast.unparse(type_expression), vars(module))
                return {name: _document_option(spec_type, "What to examine.")}
    return {}


def _document_option(value_type: Any, description: str, spec: dict[str, Any] | None = None) -> dict[str, Any]:
    """Document an option that holds a `value_type`. Without its argument `spec`, it is a required one."""
    spec = spec or {**build_option_spec(value_type), "required": True}
    option = {"description": description} | {key: spec[key] for key in _DOCUMENTED_KEYS if key in spec}
    if not option["required"]:
        del option["required"]
    return option | ({"suboptions": _document_fields(_find_dataclass(value_type))} if "options" in spec else {})


def _document_fields(dataclass_type: Any) -> dict[str, Any]:
    docstrings, field_types = get_attribute_docstrings(dataclass_type), get_field_types(dataclass_type)
    specs, options = build_argument_spec(dataclass_type), {}
    for key, field in get_fields_by_key(dataclass_type).items():
        if field.name not in docstrings:
            raise SystemExit(
                f"{dataclass_type.__name__}.{field.name} is a module option: expected a docstring below it."
            )
        options[key] = _document_option(field_types[field.name], " ".join(docstrings[field.name].split()), specs[key])
    return options


def _find_dataclass(value_type: Any) -> Any:
    return value_type if dataclasses.is_dataclass(value_type) else _find_dataclass(get_args(value_type)[0])


def _replace_options(path: Path, options: dict[str, Any]) -> str:
    """Return the text of `path` with `options` as the key `options` of its DOCUMENTATION."""
    block = f"# {NOTICE}\n" + format_yaml({"options": options})
    pattern = rf"(?m)^(# {re.escape(NOTICE)}\n)?options:.*\n( .*\n)*"
    text, count = re.subn(pattern, lambda _: block, path.read_text("utf-8"), count=1)
    if not count:
        raise SystemExit(f"{path}: expected a key `options:` in DOCUMENTATION.")
    return text


def _generate_routing(module_names: list[str]) -> dict[Path, str]:
    """Route each of `module_names` to the action `converge`."""
    path = ROOT / "meta/runtime.yml"
    head = path.read_text("utf-8").partition("plugin_routing:")[0]
    lines = (f"    {name}: {{action_plugin: gpufleet.stack.converge}}\n" for name in sorted(module_names))
    return {path: f"{head}plugin_routing: # {NOTICE}\n  modules:\n{''.join(lines)}"}
