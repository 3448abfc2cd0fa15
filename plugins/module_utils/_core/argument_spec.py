"""Derives Ansible argument specs from the types of frozen dataclasses."""

from __future__ import annotations

import dataclasses
from typing import Any, Literal, Union, get_args, get_origin

from .._utils.serialization import Mode, PathOption, Secret, SecretId, get_field_types, get_fields_by_key

_SCALAR_TYPES = {str: "str", Secret: "str", SecretId: "str", PathOption: "path", int: "int", bool: "bool"}


def build_option_spec(value_type: Any) -> dict[str, Any]:
    """Return the argument spec of one option that holds a `value_type`."""
    origin, parameters = get_origin(value_type), get_args(value_type)
    if value_type == Mode:
        return {"type": "raw"}  # Ansible's type "int" would read "0750" as a decimal number
    if origin is Literal:
        return {**build_option_spec(type(parameters[0])), "choices": list(parameters)}
    if origin is Union:
        return build_option_spec(parameters[0])
    if origin is tuple:
        element = build_option_spec(parameters[0])
        return {**element, "type": "list", "elements": element["type"]}
    if origin is dict:
        return {"type": "dict", "no_log": parameters[1] is Secret}
    if dataclasses.is_dataclass(value_type):
        return {"type": "dict", "options": build_argument_spec(value_type)}
    return {"type": _SCALAR_TYPES[value_type], "no_log": value_type is Secret}


def build_argument_spec(dataclass_type: Any) -> dict[str, Any]:
    """Return an argument spec that has one option for each field of `dataclass_type`."""
    field_types = get_field_types(dataclass_type)
    return {
        key: {
            **build_option_spec(field_types[field.name]),
            "required": field.default is field.default_factory is dataclasses.MISSING,
            **_get_default_spec(field, field_types[field.name]),
        }
        for key, field in get_fields_by_key(dataclass_type).items()
    }


def _get_default_spec(field: dataclasses.Field[Any], field_type: Any) -> dict[str, Any]:
    """Return the `default` entry of the argument spec. None, "" and () mean "unset", and get no entry."""
    if field.default in (dataclasses.MISSING, None, "", ()):
        return {}
    if field_type == Mode:
        return {"default": f"{field.default:04o}"}
    return {"default": list(field.default) if isinstance(field.default, tuple) else field.default}
