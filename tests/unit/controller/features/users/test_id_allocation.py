"""Tests the allocation of one uid per user and one gid per group across hosts."""

import pytest

from ansible_collections.gpufleet.stack.plugins.plugin_utils._features.users.gids import allocate_gids, check_gids
from ansible_collections.gpufleet.stack.plugins.plugin_utils._features.users.uids import allocate_uids
from ansible_collections.gpufleet.stack.plugins.plugin_utils._lock import LockStore
from ansible_collections.gpufleet.stack.plugins.plugin_utils._planner import plan_fleet
from tests.unit.builders import TODAY, build_declaration, build_facts, get_spec


def build_group_declaration(*groups, **variables):
    return build_declaration(users={"name": "user1", "groups": list(groups)}, **variables)


def test_allocate_gids_skips_system_groups_and_does_not_depend_on_other_groups():
    gids = allocate_gids({"a": build_group_declaration("ml201", "helpdesk", "video", "sudo", "user1")}, {}, {})
    assert gids.keys() == {"ml201", "helpdesk"}
    assert gids["ml201"] == allocate_gids({"b": build_group_declaration("ml201")}, {}, {})["ml201"]


def test_allocate_gids_returns_distinct_gids_for_many_groups():
    gids = allocate_gids({"a": build_group_declaration(*(f"g{index}" for index in range(500)))}, {}, {})
    assert len(set(gids.values())) == 500


@pytest.mark.parametrize(("other_gids", "is_adopted"), [({}, True), ({"polkitd": 991}, False)])
def test_allocate_gids_adopts_existing_gid_only_if_free_on_all_hosts(other_gids, is_adopted):
    facts_by_host = {"a": build_facts(gids={"ml201": 991}), "b": build_facts(gids=other_gids)}
    gids = allocate_gids(dict.fromkeys("ab", build_group_declaration("ml201")), facts_by_host, {})
    assert (gids["ml201"] == 991) == is_adopted


@pytest.mark.parametrize(("variables", "expected_severity"), [({}, "error"), ({"accept": "gid-mismatch"}, "note")])
def test_check_gids_reports_host_with_other_gid(variables, expected_severity):
    declarations = {
        "login": build_group_declaration("helpdesk", "ml201"),
        "node": build_group_declaration("ml201", **variables),
    }
    facts_by_host = {
        "login": build_facts(gids={"helpdesk": 991, "ml201": 992}),
        "node": build_facts(gids={"ml201": 991}),
    }
    [(host, finding)] = check_gids(declarations, facts_by_host, allocate_gids(declarations, facts_by_host, {}))
    assert (host, finding.severity) == ("node", expected_severity)
    assert "`groupmod --gid 992 ml201`" in finding.fix


def test_allocate_uids_keeps_locked_uids_when_users_are_added():
    def allocate_for_users(user_count, locked_uids):
        declaration = build_declaration(users=[{"name": f"user{index}"} for index in range(user_count)])
        return allocate_uids({"a": declaration}, {}, locked_uids)

    first_uids = allocate_for_users(1000, {})
    second_uids = allocate_for_users(2000, first_uids)
    assert len(set(second_uids.values())) == 2000
    assert first_uids.items() <= second_uids.items()


@pytest.mark.parametrize(("other_uids", "is_adopted"), [({}, True), ({"admin": 1000}, False)])
def test_allocate_uids_adopts_existing_uid_only_if_free_on_all_hosts(other_uids, is_adopted):
    declarations = dict.fromkeys("ab", build_declaration(users={"name": "user1"}))
    uids = allocate_uids(declarations, {"a": build_facts(uids={"user1": 1000}), "b": build_facts(uids=other_uids)}, {})
    assert (uids["user1"] == 1000) == is_adopted


def test_plan_fleet_gives_locked_uid_to_host_probed_later(tmp_path):
    declarations = dict.fromkeys("ab", build_declaration(users={"name": "user1"}))
    locks = LockStore(tmp_path)
    plan_fleet(declarations, {"a": build_facts(is_root=True, uids={"user1": 1234})}, locks, TODAY)
    locks.save_files({})
    plan = plan_fleet(declarations, {"b": build_facts(is_root=True)}, LockStore(tmp_path), TODAY)["b"]
    assert get_spec(plan, "users", "accounts")[0].preferred_uid == 1234
