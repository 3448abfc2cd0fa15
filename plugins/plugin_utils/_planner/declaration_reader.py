"""Validates one host's variables, and returns its declaration or all validation issues."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any, get_origin

from pydantic import ValidationError

from .._config.base import VARIABLE_PREFIX
from .._config.issues import DeclarationError, ValidationIssue, convert_pydantic_errors
from .._config.scalars import as_list
from .._config.variable_merge import VariableMerger
from .._feature_registry import WARNING_CODES, Declaration
from .validation import validate_declaration

_LIST_VARIABLES = {name for name, field in Declaration.model_fields.items() if get_origin(field.annotation) is tuple}
_EMPTY_VALUE_MESSAGE = (
    "An empty value is ambiguous. Write {} to set it up with defaults, or remove the variable to leave it unmanaged."
)


def is_gpufleet_variable(variable: str) -> bool:
    """Return whether `variable` belongs to gpufleet. A known name in the wrong case does, so that it is reported."""
    lowercase_name = variable.lower()
    return variable.startswith(VARIABLE_PREFIX) or (
        lowercase_name.startswith(VARIABLE_PREFIX) and _get_field_name(lowercase_name) in Declaration.model_fields
    )


def _get_field_name(variable: str) -> str:
    return variable.removeprefix(VARIABLE_PREFIX).partition("__")[0]


def read_declaration(variables: Mapping[str, Any], base_directory: str) -> Declaration:
    """Return the declaration in `variables`, or raise DeclarationError with all validation issues.

    `variables` maps full variable names to plain values. Relative paths are resolved against `base_directory`.
    """
    merger = VariableMerger()
    for variable, value in sorted(deepcopy(dict(variables)).items()):
        name = _get_field_name(variable)
        if not variable.startswith(VARIABLE_PREFIX):
            message = f"Variable names are case-sensitive. Write {variable.lower()}."
            merger.issues.append(ValidationIssue((variable,), message))
        elif value is None and name in ("driver", "apptainer", "docker"):
            merger.issues.append(ValidationIssue((variable,), _EMPTY_VALUE_MESSAGE))
        elif value is not None or name not in Declaration.model_fields:
            merger.merge_variable(name, variable, as_list(value) if name in _LIST_VARIABLES else value)
    try:
        declaration = Declaration.model_validate(
            merger.merged, context={"base_directory": base_directory, "warning_codes": WARNING_CODES}
        )
        model_issues = list(validate_declaration(declaration))
    except ValidationError as error:
        model_issues = convert_pydantic_errors(error.errors(), Declaration, VARIABLE_PREFIX)
    if issues := [
        *merger.issues,
        *(ValidationIssue(merger.get_source_path(issue.key_path), issue.message) for issue in model_issues),
    ]:
        raise DeclarationError(issues)
    return declaration
