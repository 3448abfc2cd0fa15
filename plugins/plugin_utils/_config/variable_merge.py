"""Merges suffixed variables over the plain one: mappings merge, lists are joined, and suffixes must not conflict."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .issues import KeyPath, ValidationIssue

_IDENTITY_KEYS = ("name", "version", "directory_group", "registry")


@dataclass
class VariableMerger:
    """Accumulates the merged variables, and records which variable each value came from."""

    merged: dict[str, Any] = field(default_factory=dict)
    issues: list[ValidationIssue] = field(default_factory=list)
    _source_paths: dict[KeyPath, KeyPath] = field(default_factory=dict)

    def merge_variable(self, name: str, variable: str, value: Any) -> None:
        """Merge `value`, from the inventory `variable`, into the field `name`.

        The plain variable must be merged before its suffixed variables.
        """
        self._merge_value(self.merged, (name,), (variable,), value)

    def get_source_path(self, key_path: KeyPath) -> KeyPath:
        """Return the inventory key path at which the merged value at `key_path` was written."""
        depth = next(depth for depth in range(len(key_path), 0, -1) if key_path[:depth] in self._source_paths)
        return (*self._source_paths[key_path[:depth]], *key_path[depth:])

    def _merge_value(self, parent: Any, key_path: KeyPath, source_path: KeyPath, value: Any) -> None:
        key: Any = key_path[-1]
        existing = parent[key] if isinstance(parent, list) or key in parent else None
        if existing is None:
            self._set_value(parent, key_path, source_path, value)
        elif isinstance(existing, dict) and isinstance(value, dict):
            for name, item in value.items():
                self._merge_value(existing, (*key_path, name), (*source_path, name), item)
        elif isinstance(existing, list) or isinstance(value, list):
            parent[key] = existing if isinstance(existing, list) else [existing]
            self._merge_list(parent[key], key_path, source_path, value if isinstance(value, list) else [value])
        elif str(existing) != str(value) and "__" in (other_variable := str(self.get_source_path(key_path)[0])):
            self.issues.append(
                ValidationIssue(
                    source_path, f"{other_variable} sets a different value for this key. Set it in only one of them."
                )
            )
        else:
            self._set_value(parent, key_path, source_path, value)

    def _set_value(self, parent: Any, key_path: KeyPath, source_path: KeyPath, value: Any) -> None:
        parent[key_path[-1]] = value
        self._source_paths[key_path] = source_path

    def _merge_list(self, items: list[Any], key_path: KeyPath, source_path: KeyPath, additions: list[Any]) -> None:
        indexes = {_get_item_identity(item): index for index, item in enumerate(items)}
        for source_index, item in enumerate(additions):
            index = indexes.pop(_get_item_identity(item), len(items))
            if index == len(items):
                items.append(None)
            self._merge_value(items, (*key_path, index), (*source_path, source_index), item)


def _get_item_identity(item: Any) -> str:
    return str(next((item[key] for key in _IDENTITY_KEYS if key in item), item) if isinstance(item, Mapping) else item)
