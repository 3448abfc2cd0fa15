"""Validation between variables, each of which is valid by itself."""

from collections.abc import Iterator

from .._compatibility import UnknownGpuError, load_tables
from .._config.hardware import HardwareConfig
from .._config.issues import KeyPath, ValidationIssue, find_duplicate_items, format_suggestion
from .._config.targets import TargetConfig, TargetedItemConfig
from .._feature_registry import FEATURES, Declaration


def validate_declaration(declaration: Declaration) -> Iterator[ValidationIssue]:
    """Yield the issues in the general variables of `declaration`, and then those that each feature reports."""
    yield from _validate_scope(declaration)
    if declaration.network.fetch == "controller" and declaration.network.proxy:
        message = "Hosts that fetch through the controller use no proxy. Remove one of them."
        yield ValidationIssue(("network", "proxy"), message)
    yield from _validate_gpu_names(declaration)
    yield from _validate_targets(declaration)
    for feature in FEATURES:
        yield from feature.validate_config(declaration)


def _validate_scope(declaration: Declaration) -> Iterator[ValidationIssue]:
    if declaration.scope == "user":
        message = "This needs root, and gpufleet_scope is user. Remove it, or use system scope."
        for variable in filter(lambda variable: getattr(declaration, variable), declaration.ROOT_VARIABLES):
            yield ValidationIssue((variable,), message)
        return
    for variable in ("prefix", "scratch"):
        if (getattr(declaration, variable) or "").startswith("~"):
            yield ValidationIssue((variable,), "System scope cannot expand ~. Use an absolute path.")


def _validate_gpu_names(declaration: Declaration) -> Iterator[ValidationIssue]:
    try:
        tables = load_tables(declaration.tables)
    except ValueError as error:
        yield ValidationIssue(("tables",), str(error))
        return
    configs: dict[KeyPath, HardwareConfig | TargetConfig] = {("hardware",): declaration.hardware}
    configs |= {("targets", index): target for index, target in enumerate(declaration.targets)}
    for key_path, config in configs.items():
        for index, name in enumerate(config.gpus or ()):
            try:
                tables.get_gpu(name)
            except UnknownGpuError as error:
                yield ValidationIssue((*key_path, "gpus", index), str(error))


def _validate_targets(declaration: Declaration) -> Iterator[ValidationIssue]:
    yield from find_duplicate_items(declaration, "targets", "name")
    if declaration.shared and not declaration.prefix and declaration.scope == "system":
        yield ValidationIssue(("shared",), "The shared directory is not set. Set gpufleet_prefix to its path.")
    names = [target.name for target in declaration.targets]
    for variable in declaration.PREFIX_VARIABLES:
        for index, item in enumerate(getattr(declaration, variable)):
            for name in sorted(set(item.targets if isinstance(item, TargetedItemConfig) else ()).difference(names)):
                fix = format_suggestion(name, names) if names else "Define it there."
                yield ValidationIssue((variable, index, "targets"), f"gpufleet_targets has no {name!r}. {fix}")
