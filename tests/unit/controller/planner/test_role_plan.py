"""Tests of how a feature's resources are grouped into role plans."""

from dataclasses import replace

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._core.host_context import HostSettings
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.files.resource import FILES, FileSpec
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.prefixes.permissions import (
    PERMISSIONS,
    PermissionsSpec,
)
from ansible_collections.gpufleet.stack.plugins.plugin_utils._feature_api.resource import Resource
from ansible_collections.gpufleet.stack.plugins.plugin_utils._planner.role_plan import build_role_plans, list_items

FILE_A, FILE_B, FILE_C = (FileSpec(f"/etc/{name}", name) for name in "abc")
PERMISSIONS_RESOURCE = Resource(PERMISSIONS, PermissionsSpec(True, ()))


def test_build_role_plans_merges_tuples_in_order_without_duplicates():
    resources = [Resource(FILES, (FILE_B, FILE_A)), PERMISSIONS_RESOURCE, Resource(FILES, (FILE_A, FILE_C))]
    [role_plan] = build_role_plans("modules", resources)
    assert role_plan.resources == (Resource(FILES, (FILE_B, FILE_A, FILE_C)), PERMISSIONS_RESOURCE)


def test_build_role_plans_returns_one_plan_per_section():
    settings = HostSettings("/sw")
    resources = [Resource(FILES, (FILE_A,)), Resource(FILES, (FILE_B,), "login", settings), Resource(FILES, (FILE_C,))]
    role_plans = build_role_plans("modules", resources)
    assert [(plan.name, plan.get_spec(FILES), plan.settings) for plan in role_plans] == [
        ("modules", (FILE_A, FILE_C), None),
        ("modules.login", (FILE_B,), settings),
    ]


def test_build_role_plans_omits_empty_resources_and_sections():
    [role_plan] = build_role_plans("modules", [Resource(FILES, ()), PERMISSIONS_RESOURCE, Resource(FILES, (), "login")])
    assert (role_plan.name, role_plan.resources) == ("modules", (PERMISSIONS_RESOURCE,))
    assert role_plan.get_spec(FILES) is None


def test_build_role_plans_keeps_position_of_empty_resource_that_is_extended():
    [role_plan] = build_role_plans("modules", [Resource(FILES, ()), PERMISSIONS_RESOURCE, Resource(FILES, (FILE_A,))])
    assert [resource.resource_type for resource in role_plan.resources] == [FILES, PERMISSIONS]


def test_build_role_plans_rejects_two_single_specs_in_one_section():
    with pytest.raises(ValueError, match="Two resources of type 'permissions' in one section"):
        build_role_plans("modules", [PERMISSIONS_RESOURCE, PERMISSIONS_RESOURCE])


@pytest.mark.parametrize("type_name", ["unregistered", "files"])
@pytest.mark.parametrize("spec", [(FILE_A,), ()])
def test_build_role_plans_rejects_unregistered_resource_type(type_name, spec):
    with pytest.raises(LookupError, match=f"role modules plans the resource type '{type_name}'.*RESOURCE_TYPES"):
        build_role_plans("modules", [Resource(replace(FILES, name=type_name), spec)])


def test_list_items_concatenates_specs_of_one_type():
    role_plans = [
        *build_role_plans("cuda", [Resource(FILES, (FILE_A, FILE_B))]),
        *build_role_plans("modules", [PERMISSIONS_RESOURCE]),
        *build_role_plans("envs", [Resource(FILES, (FILE_C,))]),
    ]
    assert list_items(role_plans, FILES) == [FILE_A, FILE_B, FILE_C]
