"""Tests which hosts must report their usage of a prefix."""

from ansible_collections.gpufleet.stack.plugins.plugin_utils._feature_api.fleet_context import FleetContext
from ansible_collections.gpufleet.stack.plugins.plugin_utils._planner.prefix_hosts import get_prefix_relations
from tests.unit.builders import build_declaration

SHARED = {"prefix": "/sw", "shared": {"writer": "login"}}


def build_fleet(groups=None, **hosts):
    return FleetContext(groups or {}, {name: build_declaration(**variables) for name, variables in hosts.items()}, {})


def test_prefix_hosts_include_unprobed_readers():
    fleet = build_fleet(node=SHARED, login=SHARED, other={"prefix": "/sw"})
    written_prefix = get_prefix_relations("login", fleet, "/sw").written_prefix
    assert (written_prefix.hosts, written_prefix.slurm_host) == (("login", "node"), "")
    reader_relations = get_prefix_relations("node", fleet, "/sw")
    assert (reader_relations.writers, reader_relations.written_prefix) == (("login",), None)


def test_prefix_hosts_include_the_group_of_a_target():
    login = {"targets": {"name": "gpu", "group": "nodes"}}
    fleet = build_fleet({"nodes": ["node"]}, login=login, node={"scope": "user"})
    assert get_prefix_relations("login", fleet, "/sw").written_prefix.hosts == ("login", "node")
    assert set(get_prefix_relations("node", fleet, "/sw").writers) == {"login", "node"}


def test_slurm_reports_for_targets_that_are_not_in_the_inventory():
    fleet = build_fleet(login={"targets": {"name": "gpu", "gpus": "H100"}})
    written_prefix = get_prefix_relations("login", fleet, "/sw").written_prefix
    assert written_prefix.slurm_host == "login"
    assert "RUNNING" in written_prefix.job_states
