"""Tests of the hardware that a host installs for: its targets, and the hosts that share its prefix."""

import pytest

from ansible_collections.gpufleet.stack.plugins.plugin_utils._config.issues import DeclarationError
from ansible_collections.gpufleet.stack.plugins.plugin_utils._lock import LockStore
from ansible_collections.gpufleet.stack.plugins.plugin_utils._planner import plan_fleet
from tests.unit.builders import TODAY, build_declaration, list_finding_codes

SHARED_PREFIX = {"prefix": "/sw", "shared": {"writer": "login"}}
LOGIN_HOST = {"hardware": {"os": "debian-13"}}
H100_HOST = {"hardware": {"os": "debian-12", "gpus": ["H100"], "driver": "570"}}
GH200_HOST = {"hardware": {"os": "debian-12", "gpus": ["GH200"], "driver": "580", "arch": "aarch64"}}
V100_HOST = {"hardware": {"os": "debian-12", "gpus": ["V100"], "driver": "550"}}


class RecordingLockStore(LockStore):
    """An offline store that records each request."""

    def __init__(self, directory):
        super().__init__(directory, offline=True)
        self.requests = []

    def resolve_request(self, request, context):
        self.requests.append(request)
        return super().resolve_request(request, context)

    def get_targets(self, name):
        """Return the solver targets of the requirement `name`, by architecture."""
        return {request.target.arch: request.target for request in self.requests if request.requirement.name == name}


@pytest.fixture
def locks(tmp_path):
    return RecordingLockStore(tmp_path)


def collect_error_codes(locks, groups=None, **variables_by_host):
    """Plan the hosts in `variables_by_host`, and return the codes of their errors by host name."""
    declarations = {name: build_declaration(**variables) for name, variables in variables_by_host.items()}
    plans = plan_fleet(declarations, {}, locks, TODAY, groups=groups)
    return {name: list_finding_codes(plan) for name, plan in plans.items()}


def test_login_node_solves_for_each_target_architecture(locks):
    targets = [{"name": "h100", "group": "nodes"}, {"name": "gh200", "gpus": "GH200", "arch": "aarch64"}]
    envs = [{"name": "both"}, {"name": "one", "targets": "gh200"}]
    collect_error_codes(
        locks, {"nodes": ["node"]}, login=LOGIN_HOST | {"targets": targets, "envs": envs}, node=H100_HOST
    )
    solver_targets = locks.get_targets("both")
    assert (solver_targets["x86_64"].gpus, solver_targets["x86_64"].driver, solver_targets["x86_64"].glibc) == (
        ("H100",),
        "570",
        "2.36",
    )
    assert solver_targets["aarch64"].gpus == ("GH200",)
    assert list(locks.get_targets("one")) == ["aarch64"]
    assert list(locks.get_targets("micromamba")) == ["x86_64"]


def test_stack_is_checked_against_target_hardware(locks):
    login = LOGIN_HOST | {"targets": {"name": "old", "gpus": "V100", "driver": "580"}, "cuda": {"version": "13.0"}}
    assert collect_error_codes(locks, login=login)["login"]
    assert not collect_error_codes(locks, login=login | {"targets": []})["login"]


@pytest.mark.parametrize("groups", [{}, {"nodes": ["unprobed"]}])
def test_target_with_unknown_hardware_is_rejected(locks, groups):
    login = LOGIN_HOST | {"targets": {"name": "gpu", "group": "nodes"}, "envs": {"name": "e"}}
    assert collect_error_codes(locks, groups, login=login) == {"login": ["target-unknown"]}


def test_unknown_target_name_fails_validation():
    with pytest.raises(DeclarationError) as raised:
        build_declaration(targets={"name": "h100", "gpus": "H100"}, envs={"name": "e", "targets": "h10"})
    assert "h100" in raised.value.issues[0].message


def test_shared_prefix_has_one_solution_for_all_hosts(locks):
    env = SHARED_PREFIX | {"envs": {"name": "e"}}
    assert not any(
        collect_error_codes(locks, login=LOGIN_HOST | SHARED_PREFIX, new=H100_HOST | env, old=V100_HOST | env).values()
    )
    assert [(target.gpus, target.driver) for target in locks.get_targets("e").values()] == [(("H100", "V100"), "550")]


@pytest.mark.parametrize(("second_host", "expected"), [(V100_HOST, ["defined-twice"]), (GH200_HOST, [])])
def test_conflicting_definitions_are_rejected_within_one_architecture(locks, second_host, expected):
    first_env, second_env = ({"envs": {"name": "e", "python": python}} | SHARED_PREFIX for python in ("3.11", "3.12"))
    assert (
        collect_error_codes(
            locks, login=LOGIN_HOST | SHARED_PREFIX, one=H100_HOST | first_env, two=second_host | second_env
        )["login"]
        == expected
    )


def test_writer_without_shared_prefix_is_rejected(locks):
    assert collect_error_codes(locks, login=LOGIN_HOST, node=H100_HOST | SHARED_PREFIX)["node"] == ["writer-unknown"]
