"""The options that every run takes."""

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict

from ._events import Event

InventorySources = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None


class Options(TypedDict, total=False):
    """The keyword arguments that all functions that run Ansible accept."""

    limit: str | None
    """A host pattern, as for `ansible-playbook --limit`."""
    variables: Mapping[str, Any]
    """Extra variables. They do not show on a command line."""
    vault_password: str | None
    become_password: str | None
    ansible_args: Sequence[str]
    """Further arguments for `ansible-playbook`."""
    on_event: Callable[[Event], object] | None
    cancel: threading.Event | None
    """Set it, from any thread or from `on_event`, to stop the run. The next run completes it."""
