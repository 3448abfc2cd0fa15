"""The `gpufleet_*` variables of one host, as Ansible holds them and as plain values."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleError
from ansible.template import Templar

from .._planner.declaration_reader import is_gpufleet_variable

_EC2_ADDRESS_FILE = "ec2-*.yml"
_MAX_VALUE_COUNT = 500_000
_MAX_CHARACTER_COUNT = 50_000_000


def get_raw_variables(variables: Mapping[str, Any]) -> dict[str, Any]:
    """Return the unevaluated `gpufleet_*` entries of `variables`."""
    return {name: variables[name] for name in variables if is_gpufleet_variable(name)}


def iter_strings(value: Any) -> Iterator[str]:
    """Yield each string in `value`, including keys. The count is limited, since YAML aliases grow exponentially."""
    pending_nodes, value_count = [value], 0
    while pending_nodes:
        node = pending_nodes.pop()
        if isinstance(node, str):
            yield node
        elif isinstance(node, Mapping | list | tuple):
            pending_nodes += [*node, *node.values()] if isinstance(node, Mapping) else node
            if (value_count := value_count + len(node)) > _MAX_VALUE_COUNT:
                raise AnsibleError(f"It has more than {_MAX_VALUE_COUNT:,} values")


def evaluate_value(value: Any, templar: Templar) -> Any:
    """Return `value` as plain JSON values, with its templates evaluated by `templar`."""
    if sum(map(len, iter_strings(value))) > _MAX_CHARACTER_COUNT:
        raise AnsibleError(f"It has more than {_MAX_CHARACTER_COUNT:,} characters")
    plain_value = json.loads(json.dumps(templar.template(value), default=str))
    if any("\0" in text for text in iter_strings(plain_value)):
        raise AnsibleError("It holds a NUL character, which no file name, command or setting can")
    return plain_value


def evaluate_variables(variables: Mapping[str, Any], templar: Templar) -> dict[str, Any]:
    """Return the `gpufleet_*` entries of `variables`, evaluated by `templar`."""
    return {name: evaluate_value(value, templar) for name, value in get_raw_variables(variables).items()}


def compute_fingerprint(values: Mapping[str, Any]) -> str:
    """Return a digest of the evaluated variables `values`."""
    return hash_value({name: hash_value(value) for name, value in values.items()})


def hash_value(value: Any) -> str:
    """Return the SHA-256 of `value` as JSON."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def get_base_directory(variables: Mapping[str, Any]) -> str:
    """Return the directory at which relative paths in `variables` start."""
    return str(variables.get("inventory_dir") or variables["playbook_dir"])


def get_inventory_files(variables: Mapping[str, Any]) -> set[Path]:
    """Return the file that defines the host with `variables`. It is unknown for a host list and under AWX."""
    path = Path(str(variables.get("inventory_file") or ""))
    if not (path.is_file() and path.parent == Path(get_base_directory(variables))):
        return set()
    if not path.match(_EC2_ADDRESS_FILE):
        return {path}
    # Ansible reads the generated addresses first. The hosts belong to the inventory beside them, as before the launch.
    siblings = (
        sibling for sibling in path.parent.iterdir() if sibling.suffix in ("", ".yml", ".yaml", ".ini", ".json")
    )
    return {
        sibling
        for sibling in siblings
        if sibling.is_file() and not sibling.match(_EC2_ADDRESS_FILE) and sibling.name[0] != "."
    }
