"""Checks a GPU stack for compatibility and selects compatible versions, as pure functions of the stack and tables."""

from .candidates import has_errors, list_compatible_versions
from .coverage import check_coverage
from .fixes import StackFinding, check_compatibility
from .pinning import PinnedWheel, pin_wheels
from .problems import PROBLEM_CODES
from .resolution import StackResolution, resolve_stack, select_kernel_module_type
from .stack import Stack, StackChange
from .tables.gpu_names import UnknownGpuError
from .tables.loader import load_tables
from .tables.lookups import CompatibilityTables
from .tables.rows import GpuRow, InstanceTypeRow

__all__ = [
    "PROBLEM_CODES",
    "CompatibilityTables",
    "GpuRow",
    "InstanceTypeRow",
    "PinnedWheel",
    "Stack",
    "StackChange",
    "StackFinding",
    "StackResolution",
    "UnknownGpuError",
    "check_compatibility",
    "check_coverage",
    "has_errors",
    "list_compatible_versions",
    "load_tables",
    "pin_wheels",
    "resolve_stack",
    "select_kernel_module_type",
]
