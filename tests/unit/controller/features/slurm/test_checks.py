"""Tests the validation of `gpufleet_slurm`, and the checks of a cluster against its inventory and hosts."""

import re

import pytest

from ansible_collections.gpufleet.stack.plugins.plugin_utils._config.issues import DeclarationError
from tests.unit.builders import build_declaration
from tests.unit.controller.features.slurm.cluster_runner import (
    FACTS_BY_HOST,
    SLURM,
    build_node_facts,
    format_findings,
    replace_resources,
)


@pytest.mark.parametrize(
    ("variables", "expected_message"),
    [
        ({"slurm": {}}, "No host runs slurmctld"),
        ({"slurm": SLURM, "scope": "user"}, "Set managed: false"),
        ({"slurm": SLURM | {"settings": {"NodeName": "x"}}}, "from the inventory"),
        ({"slurm": SLURM | {"settings": {"Prolog": "a\nSlurmUser=root"}}}, "one line"),
        ({"slurm": SLURM | {"partitions": {"name": "gpu", "group": "g", "max_time": 9000}}}, "Quote it"),
        ({"slurm": SLURM | {"partitions": {"name": "gpu", "targets": "h100"}}}, "gpufleet_targets has no"),
    ],
)
def test_validate_slurm_rejects_invalid_cluster(variables, expected_message):
    with pytest.raises(DeclarationError, match=expected_message):
        build_declaration(**variables)


@pytest.mark.parametrize(
    ("cluster_settings", "partition_settings", "expected_message"),
    [
        ({"DefaultTme": 60}, {}, "Did you mean DefaultTime? It belongs in a partition's settings."),
        ({"maxjobcuont": 5}, {}, "Did you mean MaxJobCount?"),
        ({"AllowGroups": "vision"}, {}, "Move it to a partition's settings."),
        ({}, {"AlowGroups": "vision"}, "Did you mean AllowGroups?"),
        ({}, {"MaxJobCount": 5}, "Move it to gpufleet_slurm.settings."),
        ({"Zzz": 1}, {}, "Slurm has no setting Zzz."),
    ],
)
def test_unknown_setting_is_rejected_with_closest_key(cluster_settings, partition_settings, expected_message):
    partition = SLURM["partitions"][0] | {"settings": partition_settings}
    with pytest.raises(DeclarationError, match=re.escape(expected_message)):
        build_declaration(slurm=SLURM | {"settings": cluster_settings, "partitions": [partition]})


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"slurm": SLURM | {"controller": "haed"}}, "Did you mean head?"),
        ({"slurm": SLURM | {"partitions": {"name": "gpu", "group": "node"}}}, "Did you mean nodes?"),
        ({"host_declarations": {"n2": build_declaration()}}, "missing or different on n2"),
        ({"facts_by_host": FACTS_BY_HOST | {"n2": build_node_facts("n1", 3)}}, "n1, n2 have the same host name"),
        (
            {"facts_by_host": FACTS_BY_HOST | {"n2": build_node_facts("n2", 3, os="debian-12")}},
            "mixes debian-12 and debian-13",
        ),
    ],
)
def test_list_findings_reports_inconsistent_cluster(cluster, arguments, expected_message):
    assert expected_message in format_findings(cluster.plan_hosts(**arguments))


def test_list_findings_reports_submit_host_with_other_settings(cluster):
    declarations = {"login1": build_declaration(slurm=SLURM | {"settings": {"MaxJobCount": 5}})}
    assert "missing or different on login1" in format_findings(cluster.plan_hosts(host_declarations=declarations))


@pytest.mark.parametrize(
    ("storage_types", "expected_hosts"),
    [
        (("local", "local", "local"), "head, n1, n2"),
        (("exported", "network", "local"), "n2"),
        (("local", "network", "network"), "head"),
        (("exported", "network", "network"), ""),
        (("bind:/srv/home",) * 3, ""),
    ],
)
def test_list_findings_reports_unshared_homes_from_facts_and_from_lock(cluster, storage_types, expected_hosts):
    facts_by_host = {
        host: replace_resources(facts, home_storage={"": storage_type})
        for (host, facts), storage_type in zip(FACTS_BY_HOST.items(), storage_types, strict=True)
    }
    for plans in (cluster.plan_hosts(facts_by_host), cluster.plan_hosts({})):
        subject = format_findings(plans).partition(" are not shared")[0]
        assert subject.removeprefix("Home directories on ") == expected_hosts


def test_list_findings_checks_homes_of_declared_users_instead_of_default(cluster):
    storage = {"": "local", "user1": "network"}
    facts_by_host = {host: replace_resources(facts, home_storage=storage) for host, facts in FACTS_BY_HOST.items()}
    assert format_findings(cluster.plan_hosts(facts_by_host, users=[{"name": "user1"}])) == ""
    plans = cluster.plan_hosts(facts_by_host, users=[{"name": "user1"}, {"name": "user2"}])
    assert "not shared" in format_findings(plans)
