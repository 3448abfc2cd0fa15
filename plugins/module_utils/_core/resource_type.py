"""The protocol of a kind of host resource."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, Optional, TypeVar

from .change import Change
from .host_context import HostContext

Spec = TypeVar("Spec")


@dataclass(frozen=True)
class ResourceType(Generic[Spec]):
    """A kind of host resource. `make reference` generates its module from the instance and the docstring below it."""

    name: str
    """The name of the module, and of the option that takes the spec."""
    spec_type: Any
    """A frozen dataclass, or a tuple of one. Its fields and their docstrings are the module's suboptions."""
    plan_changes: Callable[[HostContext, Spec], Iterable[Change]]
    """Yields the changes that bring the host to the spec, and changes nothing itself."""
    detect_drift: Optional[Callable[[HostContext, Spec], Iterable[Change]]] = None
    """Replaces `plan_changes` in drift detection, where that must predict or validate more."""
    locks_host_records: bool = False
    """Its changes also exclude concurrent runs that have another prefix."""
    needs_secrets_to_plan: bool = False
    """Drift detection receives the secrets that the spec refers to."""
    applies_revocations: bool = False
    """It applies its revocations before all other roles, whose lists of changes then omit them."""
