"""Builders and constants that the unit tests share."""

from datetime import date
from pathlib import Path

from ansible_collections.gpufleet.stack.plugins.module_utils._facts.host_facts import HostFacts
from ansible_collections.gpufleet.stack.plugins.module_utils._resource_types import RESOURCE_TYPES
from ansible_collections.gpufleet.stack.plugins.plugin_utils._feature_api.contexts import (
    ContainerToolkitPlan,
    PlanContext,
)
from ansible_collections.gpufleet.stack.plugins.plugin_utils._feature_api.fleet_context import FleetContext
from ansible_collections.gpufleet.stack.plugins.plugin_utils._feature_api.host_settings import build_host_settings
from ansible_collections.gpufleet.stack.plugins.plugin_utils._planner.declaration_reader import read_declaration

ROOT = Path(__file__).parents[2]
DATA = Path(__file__).parent / "data"
RELEASED_LOCKS = DATA / "locks-format-1"
TODAY = date(2026, 1, 1)
A100, B200, K80, V100 = "10de:20b0", "10de:2901", "10de:102d", "10de:1db4"


def build_declaration(directory=".", /, **variables):
    """Return the declaration of `variables`, which are named without `gpufleet_`. Paths start at `directory`."""
    return read_declaration({f"gpufleet_{name}": value for name, value in variables.items()}, str(directory))


def build_facts(*gpus, **overrides):
    """Return the facts of a Debian 12 host that has `gpus`."""
    defaults = {"os": "debian-12", "arch": "x86_64", "glibc": "2.36", "kernel": "6.1.0-9-amd64", "executables": {}}
    return HostFacts(**defaults | {"gpus": gpus, "home": "/home/user1", "is_root": False} | overrides)


def plan_feature(feature, host_class, facts):
    """Return the specs that `feature` plans for one host, by resource type name."""
    fleet = FleetContext({}, {"node": host_class.declaration}, {"node": host_class})
    settings = build_host_settings(host_class.declaration, facts)
    context = PlanContext(host_class, {}, fleet, "node", facts, settings, ContainerToolkitPlan())
    return {resource.resource_type.name: resource.spec for resource in feature.plan_resources(context)}


def list_role_plan_names(plan):
    return [role_plan.name for role_plan in plan.execution_plan.role_plans]


def get_spec(plan, role_plan_name, resource_name):
    """Return the spec of the resource type `resource_name` in one role plan of the HostPlan `plan`, or None."""
    assert plan.execution_plan, plan.findings
    role_plans = (each for each in plan.execution_plan.role_plans if each.name == role_plan_name)
    return next((role_plan.get_spec(RESOURCE_TYPES[resource_name]) for role_plan in role_plans), None)


def list_finding_codes(plan, severity="error"):
    return [finding.code for finding in plan.findings if finding.severity == severity]
