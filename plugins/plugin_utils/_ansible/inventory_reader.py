"""Reads each host's declaration from Ansible's variables, and locates each invalid value in its file."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleError
from ansible.parsing.vault import is_encrypted
from ansible.playbook.task import Task
from ansible.template import Templar

from ...module_utils._utils.formatting import format_truncated_list
from .._config.issues import DeclarationError, KeyPath, ValidationIssue
from .._feature_registry import Declaration
from .._planner.declaration_reader import read_declaration
from . import host_variables, private_api
from .private_api import ValueOrigin
from .variable_cache import EvaluationCache

_HOST_LIST_VARIABLES = ("ansible_play_hosts_all", "ansible_play_hosts", "ansible_play_batch")
_SECRET_FIELD_NAMES = ("api_key", "ngc_api_key", "password", "password_hash")


@dataclass(frozen=True)
class InventoryIssue:
    """An invalid value or a plaintext secret, with its location. The fields are keys of the JSON output."""

    variable: str
    message: str
    group: str
    file: str | None
    line: int | None

    def __str__(self) -> str:
        origin = ":".join(str(part) for part in (self.file, self.line) if part)
        return f"{self.variable} ({', '.join(filter(None, (self.group, origin)))}): {self.message}"


class InventoryReader:
    """Reads every host that has a `gpufleet_*` variable, whether or not it is in this run."""

    def __init__(self, task: Task, templar: Templar, task_variables: Mapping[str, Any]) -> None:
        _require_lockstep_strategy(task, task_variables["ansible_play_hosts_all"])
        self.declarations: dict[str, Declaration] = {}
        self.base_directories: dict[str, str] = {}
        self.inventory_files: dict[str, set[Path]] = {}
        self.fingerprints: dict[str, str] = {}
        self._hosts_by_issue: dict[tuple[ValidationIssue, ValueOrigin], set[str]] = defaultdict(set)
        self._hosts_by_plaintext_secret: dict[tuple[ValidationIssue, ValueOrigin], set[str]] = defaultdict(set)
        self._validation_cache: dict[tuple[str, str], Declaration | DeclarationError] = {}
        self._evaluation_cache = EvaluationCache()
        self._secret_path_cache: dict[tuple[str, int], tuple[Any, list[KeyPath]]] = {}
        self.groups = private_api.get_inventory_groups(task)
        self._group_members = {name: set(host_names) for name, host_names in self.groups.items()}
        host_lists = {name: task_variables[name] for name in _HOST_LIST_VARIABLES}
        play_hosts = task_variables["ansible_play_hosts_all"]  # they may include the implicit localhost
        for host_name in dict.fromkeys([*private_api.list_inventory_hosts(task), *play_hosts]):
            self._read_host(host_name, private_api.get_task_variables(task, host_name) | host_lists, templar)

    @property
    def validation_issues(self) -> list[InventoryIssue]:
        return self._build_issues(self._hosts_by_issue)

    @property
    def plaintext_secret_issues(self) -> list[InventoryIssue]:
        return self._build_issues(self._hosts_by_plaintext_secret)

    def _read_host(self, host_name: str, variables: dict[str, Any], templar: Templar) -> None:
        raw_variables = host_variables.get_raw_variables(variables)
        if not raw_variables:
            return
        self.base_directories[host_name] = base_directory = host_variables.get_base_directory(variables)
        self.inventory_files[host_name] = host_variables.get_inventory_files(variables)
        values, digests, issues, secret_paths = {}, {}, [], []

        def evaluate_and_hash(value: Any) -> tuple[Any, str]:
            plain_value = host_variables.evaluate_value(value, templar.copy_with_new_env(available_variables=variables))
            return plain_value, host_variables.hash_value(plain_value)

        for name, value in raw_variables.items():
            try:
                values[name], digests[name] = self._evaluation_cache.get_or_evaluate(
                    value, variables, evaluate_and_hash
                )
                secret_paths += self._get_plaintext_secret_paths(name, value)
            except AnsibleError as error:
                fix = (
                    "Give the password with --ask-vault-pass." if "decrypt" in error.message.lower() else "Correct it."
                )
                issues.append(ValidationIssue((name,), f"It cannot be evaluated: {error.message.rstrip('.')}. {fix}"))
        self.fingerprints[host_name] = fingerprint = host_variables.hash_value(digests)
        if "awx_job_id" in variables and not any(name.startswith("gpufleet_lock_mode") for name in values):
            values["gpufleet_lock_mode"] = "frozen"  # AWX discards a job's files, so each job would solve anew
        outcome = self._validate_variables(values, base_directory, fingerprint)
        if isinstance(outcome, DeclarationError):
            issues += outcome.issues
        else:
            self.declarations[host_name] = outcome
        for issue in issues:
            self._hosts_by_issue[issue, _find_origin(raw_variables, issue.key_path)].add(host_name)
        for key_path in secret_paths:
            message = "The key is in plain text, and Ansible quotes inventory lines in its errors. Move it to Vault."
            if (origin := _find_origin(raw_variables, key_path)).path and _is_unencrypted_inventory_file(
                origin.path, base_directory
            ):
                self._hosts_by_plaintext_secret[ValidationIssue(key_path, message), origin].add(host_name)

    def _get_plaintext_secret_paths(self, name: str, value: Any) -> list[KeyPath]:
        if (name, id(value)) not in self._secret_path_cache:
            self._secret_path_cache[name, id(value)] = value, list(_find_plaintext_secrets(value, (name,)))
        return self._secret_path_cache[name, id(value)][1]

    def _validate_variables(
        self, values: dict[str, Any], base_directory: str, fingerprint: str
    ) -> Declaration | DeclarationError:
        """Validate `values`. Hosts with the same `base_directory` and `fingerprint` share one result."""
        if (base_directory, fingerprint) not in self._validation_cache:
            try:
                self._validation_cache[base_directory, fingerprint] = read_declaration(values, base_directory)
            except DeclarationError as error:
                self._validation_cache[base_directory, fingerprint] = error
        return self._validation_cache[base_directory, fingerprint]

    def _build_issues(
        self, hosts_by_issue: Mapping[tuple[ValidationIssue, ValueOrigin], set[str]]
    ) -> list[InventoryIssue]:
        issues = (
            InventoryIssue(
                issue.dotted_path,
                issue.message,
                self.describe_hosts(host_names, origin.path),
                origin.path,
                origin.line,
            )
            for (issue, origin), host_names in hosts_by_issue.items()
        )
        return sorted(issues, key=lambda issue: (issue.file or "", issue.line or 0))

    def describe_hosts(self, host_names: set[str], file: str | None = None) -> str:
        """Name `host_names` briefly: as the group that `file` belongs to, as a group of just these, or by name."""
        parts = Path(file).with_suffix("").parts if file else ()
        if "group_vars" in parts[:-1]:
            return f"group {parts[parts.index('group_vars') + 1]}"
        groups = [
            name for name, members in self._group_members.items() if members == host_names and name != "ungrouped"
        ]
        if groups and "host_vars" not in parts:
            return f"group {groups[-1]}"
        return f"host{'s' if len(host_names) > 1 else ''} {format_truncated_list(sorted(host_names))}"


def _require_lockstep_strategy(task: Task, host_names: Sequence[str]) -> None:
    """Raise AnsibleError if `task` could run before all `host_names` are probed: they would get no plan."""
    strategy = str(task.get_play().strategy)
    if len(host_names) > 1 and strategy.endswith(("free", "host_pinned")):
        raise AnsibleError(f"Strategy {strategy} cannot plan all hosts together. Use strategy: linear.")


def _find_origin(node: Any, key_path: KeyPath) -> ValueOrigin:
    """Return the origin of the deepest value along `key_path` in `node` that has one."""
    origin = ValueOrigin()
    for key in key_path:
        if isinstance(node, Mapping) and key in node:
            origin = (
                private_api.get_value_origin(next(tagged_key for tagged_key in node if tagged_key == key)) or origin
            )
        elif not (isinstance(node, list) and isinstance(key, int) and key < len(node)):
            continue
        node = node[key]
        if not isinstance(node, Mapping | list) or isinstance(key, int) or not origin.path:
            origin = private_api.get_value_origin(node) or origin
    return origin


@cache
def _is_unencrypted_inventory_file(file: str, base_directory: str) -> bool:
    return (
        Path(file).is_relative_to(base_directory)
        and Path(file).is_file()
        and not is_encrypted(Path(file).read_bytes()[:64])
    )


def _find_plaintext_secrets(node: Any, key_path: KeyPath) -> Iterator[KeyPath]:
    if isinstance(node, Mapping | list):
        children: Sequence[Any] = list(node.items() if isinstance(node, Mapping) else enumerate(node))
        for key, child in children:
            yield from _find_plaintext_secrets(child, (*key_path, key))
    elif key_path[-1] in _SECRET_FIELD_NAMES and isinstance(node, str) and "{{" not in node:
        yield key_path
