"""Computes each host's desired state from declarations, probed facts and locks.

This package does not import Ansible, and does its I/O through `LockStore`.
"""

from .._features.grants.planner import AccessPlanner
from .fleet import HostPlan, plan_fleet
from .host_plan import HostExecutionPlan
from .repository_queries import run_repository_queries

__all__ = ["AccessPlanner", "HostExecutionPlan", "HostPlan", "plan_fleet", "run_repository_queries"]
