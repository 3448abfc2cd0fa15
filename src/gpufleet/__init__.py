"""Declare the GPU stack of your machines, prove that it fits, and apply it."""

from ansible_collections.gpufleet.stack.plugins.module_utils._diagnostics.checks import Check
from ansible_collections.gpufleet.stack.plugins.plugin_utils._findings import Finding

from ._doctor import Diagnosis, HostDiagnosis, doctor
from ._events import Event, Notice, Progress, TaskFinished, TaskStarted
from ._guide import Guide, guide
from ._init import NewSite, examples, init
from ._options import Options
from ._report import report
from ._results import HostResult, Mistake, Result
from ._runs import apply, lock, plan, prune, rollback, upgrade

# The compatibility rules take 0.1 s to import, and the other commands need them only in Ansible's process.
lazy from ._check import CheckResult, check

__all__ = [
    "Check",
    "CheckResult",
    "Diagnosis",
    "Event",
    "Finding",
    "Guide",
    "HostDiagnosis",
    "HostResult",
    "Mistake",
    "NewSite",
    "Notice",
    "Options",
    "Progress",
    "Result",
    "TaskFinished",
    "TaskStarted",
    "apply",
    "check",
    "doctor",
    "examples",
    "guide",
    "init",
    "lock",
    "plan",
    "prune",
    "report",
    "rollback",
    "upgrade",
]
