"""Converts frozen dataclasses to and from the JSON values of module options, results and host records."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Annotated, Any, NewType, TypeVar, Union, get_args, get_origin, get_type_hints

from .file_modes import parse_mode

Secret = NewType("Secret", str)
SecretId = Annotated[str, "secret_id"]  # a key of HostSettings.secrets; plans hold the id and never the secret
Mode = Annotated[int, "mode"]  # permission bits of the file at the `path` field of the same dataclass
PathOption = Annotated[str, "path"]  # Ansible expands ~ and environment variables in it

_Value = TypeVar("_Value")
_KEY_METADATA = "serialized_key"


def store_as(key: str) -> dict[str, str]:
    """Return the metadata of a dataclass field that module options, results and records name `key`."""
    return {_KEY_METADATA: key}


@cache
def get_fields_by_key(dataclass_type: Any) -> Mapping[str, dataclasses.Field[Any]]:
    """Return the fields of `dataclass_type` by their serialized keys."""
    return {field.metadata.get(_KEY_METADATA, field.name): field for field in dataclasses.fields(dataclass_type)}


@cache
def get_field_types(dataclass_type: Any) -> Mapping[str, Any]:
    """Return the evaluated annotations of `dataclass_type` by field name."""
    return get_type_hints(dataclass_type, include_extras=True)


def serialize_fields(instance: Any) -> dict[str, Any]:
    """Return the fields of the dataclass `instance` by serialized key, without converting their values."""
    dataclass_type: Any = type(instance)
    return {key: getattr(instance, field.name) for key, field in get_fields_by_key(dataclass_type).items()}


def serialize(value: Any) -> Any:
    """Return `value` as JSON values: dataclasses become dictionaries, and tuples become lists."""
    if dataclasses.is_dataclass(value):
        value = serialize_fields(value)
    if isinstance(value, dict):
        return {key: serialize(item) for key, item in value.items()}
    return [serialize(item) for item in value] if isinstance(value, (tuple, list)) else value


def deserialize(value_type: type[_Value], value: Any) -> _Value:
    """Return the `value_type` for `value`, which is the output of `serialize` or an option that Ansible validated."""
    origin, parameters = get_origin(value_type), get_args(value_type)
    if origin is Union:
        value = deserialize(parameters[0], value)
    elif origin is tuple:
        value = tuple(deserialize(parameters[0], item) for item in value)
    elif origin is dict and dataclasses.is_dataclass(parameters[1]):
        item_type: Any = parameters[1]
        value = {key: deserialize(item_type, item) for key, item in value.items()}
    elif dataclasses.is_dataclass(value_type):
        value = _deserialize_dataclass(value_type, value)
    return value  # type: ignore[no-any-return]


def _deserialize_dataclass(dataclass_type: Any, values: Mapping[str, Any]) -> Any:
    fields, field_types = get_fields_by_key(dataclass_type), get_field_types(dataclass_type)
    arguments = {}
    for key, value in values.items():
        if value is not None:
            name = fields[key].name
            is_mode = field_types[name] == Mode
            arguments[name] = parse_mode(value, values["path"]) if is_mode else deserialize(field_types[name], value)
    return dataclass_type(**arguments)


def find_values(target_type: Any, value_type: Any, value: Any) -> Iterator[Any]:
    """Yield each non-empty part of the serialized `value` that `value_type` declares as `target_type`.

    Parts that do not have the shape of their type are skipped, since Ansible may not have validated `value` yet.
    """
    origin, parameters = get_origin(value_type), get_args(value_type)
    if not value:
        return
    if value_type == target_type:
        yield value
    elif origin is Union:
        yield from find_values(target_type, parameters[0], value)
    elif origin is tuple and isinstance(value, list):
        for item in value:
            yield from find_values(target_type, parameters[0], item)
    elif dataclasses.is_dataclass(value_type) and isinstance(value, Mapping):
        dataclass_type: Any = value_type
        for key, field in get_fields_by_key(dataclass_type).items():
            yield from find_values(target_type, get_field_types(dataclass_type)[field.name], value.get(key))
