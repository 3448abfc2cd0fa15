"""Tests the revisions that identify an outdated checkout. The Molecule scenario `grants` runs them on hosts."""

import shutil
from dataclasses import replace

from ansible_collections.gpufleet.stack.plugins.plugin_utils._features.grants.planner import AccessPlanner
from ansible_collections.gpufleet.stack.plugins.plugin_utils._lock.access import AccessLockStore
from tests.unit.builders import build_declaration, build_facts

NEW_HOST = build_facts(is_root=True)


def apply_access(checkout, user_names, facts=NEW_HOST, *, frozen=False, update=()):
    """Simulate a run that declares `user_names` in `checkout`. Return its finding codes and the host's new facts."""
    checkout.mkdir(exist_ok=True)
    (inventory_file := checkout / "hosts.yml").touch()
    declaration = build_declaration(users=[{"name": name} for name in user_names])
    locks = AccessLockStore(checkout / "locks", read_only=frozen)
    planner = AccessPlanner({"a": declaration}, {"a": facts}, {"a": {inventory_file}}, locks, update=update)
    locks.save_files()
    for _, spec in planner.build_grant_specs(is_lock_saved=True):
        if site_id := spec["site_id"]:
            digests = facts.revisions.get(site_id, {}).get(spec["revision"], [])
            received = {site_id: {spec["revision"]: [*digests, spec["digest"]]}}
            facts = replace(facts, revisions=facts.revisions | received)
    return [finding.code for finding in planner.findings.get("a", ())], facts


def test_access_planner_accepts_checkouts_that_make_the_same_change(tmp_path):
    _, facts = apply_access(tmp_path / "one", ["user1"])
    shutil.copytree(tmp_path / "one", tmp_path / "two")
    _, facts = apply_access(tmp_path / "one", ["user1", "user2"], facts)
    assert apply_access(tmp_path / "two", ["user1", "user2"], facts)[0] == []
    assert apply_access(tmp_path / "two", ["user2"], facts)[0] == []


def test_access_planner_rejects_outdated_checkout_until_grants_are_updated(tmp_path):
    _, facts = apply_access(tmp_path / "one", ["user1"])
    shutil.copytree(tmp_path / "one", tmp_path / "two")
    _, facts = apply_access(tmp_path / "one", ["user1", "user2"], facts)
    for user_names in (["user1"], ["user3"], ["user4"], ["user5"]):
        assert apply_access(tmp_path / "two", user_names, facts) == (["checkout-outdated"], facts)
    assert apply_access(tmp_path / "two", ["user5"], facts, update=["grants"])[0] == []


def test_frozen_lock_warns_about_change_and_rejects_its_reversal(tmp_path):
    _, facts = apply_access(tmp_path, ["user1"])
    codes, facts = apply_access(tmp_path, ["user1", "user2"], facts, frozen=True)
    assert codes == ["grants-unlocked"]
    assert apply_access(tmp_path, ["user1"], facts, frozen=True)[0] == ["checkout-outdated"]


def test_frozen_lock_warns_about_missing_grants_file(tmp_path):
    assert apply_access(tmp_path, ["user1"], frozen=True) == (["grants-unlocked"], NEW_HOST)


def test_access_planner_rejects_checkout_without_grants_file_until_site_is_merged(tmp_path):
    _, facts = apply_access(tmp_path, ["user1"])
    (tmp_path / "locks/grants.json.txt").rename(tmp_path / "locks/users.json.txt")
    assert apply_access(tmp_path, [], facts, frozen=True) == (["grants-of-other-inventory"], facts)
    [site_id] = facts.revisions
    assert apply_access(tmp_path, [], facts, update=[f"site:{site_id}"])[0] == []
    assert AccessLockStore(tmp_path / "locks", read_only=True).grants.merged_site_ids == (site_id,)


def test_build_grant_specs_lists_users_present_on_other_cluster_hosts(tmp_path):
    def build_cluster_declaration(cluster, **states):
        users = [{"name": name, "state": state} for name, state in states.items()]
        return build_declaration(users=users, slurm={"managed": False, "cluster": cluster})

    declarations = {
        "login1": build_cluster_declaration("lab", user1="locked", user2="locked"),
        "login2": build_cluster_declaration("lab", user1="present", user2="locked"),
        "other": build_cluster_declaration("other", user2="present"),
    }
    planner = AccessPlanner(declarations, {"login1": NEW_HOST}, {}, AccessLockStore(tmp_path, read_only=True))
    [(_, spec)] = planner.build_grant_specs(is_lock_saved=True)
    assert spec["cluster_users"] == ["user1"]


def test_concurrent_runs_on_two_inventories_keep_both_revisions(tmp_path):
    first, second = (AccessLockStore(tmp_path, read_only=False) for _ in range(2))
    first.lock_revision({"staging.yml": "a"})
    second.lock_revision({"production.yml": "b"})
    first.save_files()
    second.save_files()
    stored = AccessLockStore(tmp_path, read_only=True).grants
    assert (stored.lock_id, stored.inventories.keys()) == (first.grants.lock_id, {"staging.yml", "production.yml"})
    assert set(stored.revisions) == {*first.grants.revisions, *second.grants.revisions}
