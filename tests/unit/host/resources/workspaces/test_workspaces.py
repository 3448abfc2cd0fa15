"""The `workspaces` resource type."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._resources.users.selection import UserSelector
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.workspaces.projects import (
    PORTS_PER_USER,
    WorkspaceTemplate,
)
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.workspaces.resource import (
    WORKSPACES,
    WorkspacesSpec,
    allocate_ports,
)
from tests.unit.host.resources.user_host import get_owner_and_mode

FILES = {"repo/.env": "USER_ID=@UID@\nJUPYTER_PORT=@PORT@\nOTHER=@OTHER@\n", "repo/run": "first", "repo/data": "AP8="}
TEMPLATE = WorkspaceTemplate("Sample", FILES, ("repo/data",), ("repo/run",), ("results",))
SPEC = WorkspacesSpec(UserSelector(users=("user1",)), (TEMPLATE,))
PROJECT = "/home/user1/Projects/Sample"
OFFER_CHANGE, INSTALL_CHANGE = "offer the template Sample", "deliver workspace Sample to user1"


@pytest.fixture(autouse=True)
def _add_user(host):
    host.add_user("user1", 2001)


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (SPEC, [OFFER_CHANGE, "reserve ports for 1 user(s)", INSTALL_CHANGE]),
        (replace(SPEC, users=UserSelector()), [OFFER_CHANGE]),
        (replace(SPEC, templates=(), absent_templates=("Sample",)), []),
    ],
)
def test_workspaces_converge_with_expected_changes(host, spec, expected):
    assert host.apply_until_converged(WORKSPACES, spec) == expected


def test_project_has_rendered_files_owned_by_user(host):
    host.apply_until_converged(WORKSPACES, SPEC)
    port = json.loads(Path("/var/lib/gpufleet/workspace-ports.json").read_text())["users"]["user1"]
    assert Path(PROJECT, "repo/.env").read_text() == f"USER_ID=2001\nJUPYTER_PORT={port}\nOTHER=@OTHER@\n"
    assert Path(PROJECT, "repo/data").read_bytes() == b"\x00\xff"
    assert [get_owner_and_mode(f"{PROJECT}/{name}") for name in FILES] == [(2001, 0o600), (2001, 0o755), (2001, 0o644)]
    assert os.path.isdir(f"{PROJECT}/results")
    assert os.path.isdir("/home/user1/Datasets")


def test_new_template_version_updates_project(host):
    host.apply_until_converged(WORKSPACES, SPEC)
    spec = replace(SPEC, templates=(replace(TEMPLATE, files=FILES | {"repo/run": "second"}),))
    assert host.apply_until_converged(WORKSPACES, spec) == [OFFER_CHANGE, f"update repo/run in {PROJECT}"]
    assert Path(PROJECT, "repo/run").read_text() == "second"


def test_deleted_project_is_not_installed_again(host):
    host.apply_until_converged(WORKSPACES, SPEC)
    shutil.rmtree(PROJECT)
    assert host.plan_changes(WORKSPACES, SPEC) == []


def test_interrupted_installation_is_recorded_without_second_copy(host):
    host.apply_until_converged(WORKSPACES, SPEC)
    os.unlink("/home/user1/.local/state/gpufleet/workspaces.json")
    assert host.apply_until_converged(WORKSPACES, SPEC) == [INSTALL_CHANGE]
    assert os.listdir("/home/user1/Projects") == ["Sample"]


def test_absent_template_is_removed_but_project_stays(host):
    host.apply_until_converged(WORKSPACES, SPEC)
    assert host.apply_until_converged(WORKSPACES, WorkspacesSpec(absent_templates=("Sample",))) == [
        "withdraw the template Sample"
    ]
    assert os.path.isdir(PROJECT)


@pytest.mark.parametrize(
    ("files", "expected_notice"),
    [
        ({"Projects/Sample/notes": ""}, "gpufleet did not create it"),
        ({"Projects/Other/.gpufleet.json": '{"files": []}'}, ".gpufleet.json is damaged"),
    ],
)
def test_conflict_in_home_is_notice(host, files, expected_notice):
    host.write_home_files("user1", files)
    assert INSTALL_CHANGE not in host.plan_changes(WORKSPACES, SPEC)
    assert expected_notice in host.context.notices[0]


def test_allocate_ports_is_stable_and_never_overlaps():
    initial_ports = allocate_ports({}, [f"user{number}" for number in range(500)])
    ports = allocate_ports(initial_ports, [f"user{number}" for number in reversed(range(1000))])
    assert initial_ports.items() <= ports.items()
    assert len({port + offset for port in ports.values() for offset in range(PORTS_PER_USER)}) == 10000
