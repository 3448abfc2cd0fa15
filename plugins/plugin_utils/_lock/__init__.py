"""Resolves versions once, on the controller, and stores them in lock files. Hosts never run a solver."""

from .records import HardwareRecord, LockError, LockRequest, Solution, TargetRecord
from .solver_context import SolverContext
from .store import HOST_UPDATE_PREFIX, LockStore, get_lock_directory

__all__ = [
    "HOST_UPDATE_PREFIX",
    "HardwareRecord",
    "LockError",
    "LockRequest",
    "LockStore",
    "Solution",
    "SolverContext",
    "TargetRecord",
    "get_lock_directory",
]
