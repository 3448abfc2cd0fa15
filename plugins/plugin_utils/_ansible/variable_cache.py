"""Evaluates a variable once for all hosts on which it must have the same value.

That holds where its templates, and those of all variables that they name, see the same values. A template that
could read a variable without naming it, or that is nondeterministic, is evaluated for each host.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from jinja2 import Environment, TemplateSyntaxError, nodes

from .host_variables import iter_strings

_ALL_VARIABLES = "vars"  # Ansible's name for all variables
_LOOKUP_FUNCTIONS = {"lookup", "query", "q"}
_HOST_INDEPENDENT_LOOKUPS = {"file", "env", "fileglob"}
_NONDETERMINISTIC_FILTERS = {"random", "shuffle", "random_mac", "password_hash", "vault"}
# They take the name of another filter or test as a string.
_HIGHER_ORDER_FILTERS = {"map", "select", "reject", "selectattr", "rejectattr"}
_BUILTIN_PREFIX = "ansible.builtin."
_PARSER = Environment()


class EvaluationCache:
    """Caches evaluated variables by their raw value and by the variables that it refers to."""

    def __init__(self) -> None:
        # Lists and mappings are keyed by id(), so each entry keeps its inputs alive.
        self._references_by_id: dict[int, tuple[Any, frozenset[str]]] = {}
        self._results: dict[object, tuple[Any, Any]] = {}

    def get_or_evaluate(self, value: Any, variables: Mapping[str, Any], evaluate: Callable[[Any], Any]) -> Any:
        """Return `evaluate(value)`. Hosts whose relevant `variables` are equal get the same object."""
        inputs = self._collect_inputs(value, variables)
        if inputs is None:
            return evaluate(value)
        key = (_get_cache_key(value), *((name, _get_cache_key(item)) for name, item in inputs.items()))
        if key not in self._results:
            self._results[key] = evaluate(value), (value, inputs)
        return self._results[key][0]

    def _collect_inputs(self, value: Any, variables: Mapping[str, Any]) -> dict[str, Any] | None:
        inputs: dict[str, Any] = {}
        pending_values = [value]
        while pending_values:
            for name in self._get_referenced_names(pending_values.pop()):
                if name == _ALL_VARIABLES:
                    return None
                if name in variables and name not in inputs:
                    inputs[name] = variables[name]
                    pending_values += [inputs[name]] if name != "hostvars" else []  # which is the same for all hosts
        return inputs

    def _get_referenced_names(self, value: Any) -> frozenset[str]:
        if id(value) not in self._references_by_id:
            self._references_by_id[id(value)] = (
                value,
                frozenset(name for text in iter_strings(value) for name in _parse_referenced_names(text)),
            )
        return self._references_by_id[id(value)][1]


def _get_cache_key(value: Any) -> object:
    """Return a key for `value`. A template is keyed by id(), since equality ignores whether Ansible trusts it."""
    is_plain = isinstance(value, int | float) or (isinstance(value, str) and "{" not in value)
    return (type(value), value) if is_plain else id(value)


def _parse_referenced_names(text: str) -> set[str]:
    if text.startswith("#jinja2"):  # it may have other delimiters
        return {_ALL_VARIABLES}
    if "{" not in text:
        return set()
    try:
        template = _PARSER.parse(text)
    except TemplateSyntaxError:
        return {_ALL_VARIABLES}
    safe_lookup_ids = {id(call.node) for call in template.find_all(nodes.Call) if _is_host_independent_lookup(call)}
    names = {node.name for node in template.find_all(nodes.Name) if id(node) not in safe_lookup_ids}
    has_includes = any(template.find_all((nodes.Include, nodes.Import, nodes.FromImport, nodes.Extends)))
    is_opaque = any(name in _NONDETERMINISTIC_FILTERS or "." in name for name in _iter_filter_names(template))
    return {_ALL_VARIABLES} if names & _LOOKUP_FUNCTIONS or has_includes or is_opaque else names


def _is_host_independent_lookup(call: nodes.Call) -> bool:
    is_lookup = isinstance(call.node, nodes.Name) and call.node.name in _LOOKUP_FUNCTIONS
    return is_lookup and bool(call.args) and _get_constant_value(call.args[0]) in _HOST_INDEPENDENT_LOOKUPS


def _iter_filter_names(template: nodes.Template) -> Iterator[str]:
    """Yield the filters and tests in `template`. One from another collection has dots in its name."""
    for node in template.find_all((nodes.Filter, nodes.Test)):
        assert isinstance(node, nodes.Filter | nodes.Test)
        yield (name := node.name.removeprefix(_BUILTIN_PREFIX))
        if name in _HIGHER_ORDER_FILTERS:
            yield from (_get_constant_value(item) or "." for item in node.args[name.endswith("attr") :][:1])


def _get_constant_value(node: nodes.Expr) -> str:
    return str(node.value).removeprefix(_BUILTIN_PREFIX) if isinstance(node, nodes.Const) else ""
