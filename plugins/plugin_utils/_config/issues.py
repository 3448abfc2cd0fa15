"""Reports validation errors by inventory variable. A message never repeats a value that may be a secret."""

import difflib
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, get_args

from pydantic import BaseModel
from pydantic_core import ErrorDetails

from ...module_utils._utils.redaction import redact_text

KeyPath = tuple[str | int, ...]

_INLINE_VALUE_PATTERN = re.compile(r"(?s)[:=\s].*")
_MESSAGES_BY_ERROR_TYPE = {
    "model_type": "This must be a map, like {key: value}.",
    "dict_type": "This must be a map, like {key: value}.",
    "string_type": "This must be text. Put it in quotes.",
    "bool_parsing": "This must be true or false.",
    "bool_type": "This must be true or false.",
    "int_parsing": "This must be a whole number.",
    "int_type": "This must be a whole number.",
    "missing": "This key is required. Add it.",
}


@dataclass(frozen=True)
class ValidationIssue:
    """An invalid value at `key_path`. Secrets are redacted from `message`."""

    key_path: KeyPath  # a variable name, followed by mapping keys and list indexes
    message: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "message", redact_text(self.message))

    @property
    def dotted_path(self) -> str:
        """Return `key_path` as text, such as `gpufleet_envs[0].name`.

        YAML reads `{api_key:abc}` as one key that includes the value, so each key is cut at its first separator.
        """
        segments = (
            f"[{segment}]" if isinstance(segment, int) else f".{_INLINE_VALUE_PATTERN.sub('', segment)}"
            for segment in self.key_path
        )
        return "".join(segments).lstrip(".")


class DeclarationError(ValueError):
    """A declaration is invalid. `issues` has every error that was found."""

    def __init__(self, issues: Iterable[ValidationIssue]) -> None:
        self.issues = tuple(issues)
        super().__init__("\n".join(f"{issue.dotted_path}: {issue.message}" for issue in self.issues))


def format_suggestion(name: str, valid_names: Iterable[str], prefix: str = "") -> str:
    """Return a hint with the closest match for `name` in `valid_names`, or else with all of them.

    Each name is shown with `prefix`.
    """
    names = sorted(valid_names)
    if close_matches := difflib.get_close_matches(name, names, n=1):
        return f"Did you mean {prefix}{close_matches[0]}?"
    return f"Use one of {', '.join(prefix + valid_name for valid_name in names)}."


def convert_pydantic_errors(
    errors: Sequence[ErrorDetails], model: type[BaseModel], prefix: str
) -> list[ValidationIssue]:
    """Convert the `errors` from validating `model`, whose variable names start with `prefix`.

    A missing key is not reported if another issue suggests it as the correction of a misspelled key.
    """
    issues = [ValidationIssue(error["loc"], _format_error_message(error, model, prefix)) for error in errors]
    suggestions = {(issue.key_path[:-1], issue.message.partition("Did you mean ")[2]) for issue in issues}
    return [issue for issue in issues if (issue.key_path[:-1], f"{issue.key_path[-1]}?") not in suggestions]


def _format_error_message(error: ErrorDetails, model: type[BaseModel], prefix: str) -> str:
    key_path, error_context = error["loc"], error.get("ctx", {})
    match error["type"]:
        case "extra_forbidden" if len(key_path) == 1:
            return f"There is no such variable. {format_suggestion(str(key_path[0]), model.model_fields, prefix)}"
        case "extra_forbidden" if _INLINE_VALUE_PATTERN.search(str(key_path[-1])):
            return "YAML read this key and its value as one word. Write `key: value`, with the space."
        case "model_type" | "dict_type" if isinstance(error["input"], str) and error["input"].startswith(("{", "[")):
            return 'This was read as text. In an INI inventory write it as in Python, like {"key": "value"}.'
        case "extra_forbidden":
            valid_keys = _get_model_at_path(model, key_path[:-1]).model_fields
            return f"There is no such key. {format_suggestion(str(key_path[-1]), valid_keys)}"
        case "value_error":
            return str(error_context["error"])
        case "literal_error":
            return f"{error['input']!r} is not allowed here. Use {error_context['expected']}."
        case error_type:
            return _MESSAGES_BY_ERROR_TYPE.get(error_type, f"{error['msg'].replace('Input', 'This')}.")


def find_nested_model(annotation: Any) -> type[BaseModel] | None:
    """Return the model class in the field type `annotation`, which may be optional or a collection."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(find_nested_model, get_args(annotation))), None)


def _get_model_at_path(model: type[BaseModel], key_path: KeyPath) -> type[BaseModel]:
    for segment in key_path:
        if isinstance(segment, str):
            model = find_nested_model(model.model_fields[segment].annotation) or model
    return model


def find_duplicate_items(declaration: BaseModel, variable: str, key: str) -> Iterator[ValidationIssue]:
    """Yield an issue for each item of the list `variable` in `declaration` that repeats a `key` value."""
    items = enumerate(getattr(declaration, variable))
    return find_duplicate_values(((variable, index, key), getattr(item, key)) for index, item in items)


def find_duplicate_values(values: Iterable[tuple[KeyPath, object]]) -> Iterator[ValidationIssue]:
    """Yield an issue for each repeated value in the (key path, value) pairs `values`, except None."""
    seen_values = set()
    for key_path, value in values:
        if value is not None and value in seen_values:
            yield ValidationIssue(key_path, f"{value} is used twice. Remove or change one of them.")
        seen_values.add(value)
