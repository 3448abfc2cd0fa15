"""Tests the configuration that is generated for a managed cluster from the inventory and the hosts' facts."""

import pytest

from ansible_collections.gpufleet.stack.plugins.plugin_utils._compatibility import load_tables
from ansible_collections.gpufleet.stack.plugins.plugin_utils._features.slurm.nodes import (
    get_gres_type,
    get_slurm_node_name,
)
from tests.unit.builders import A100, build_declaration, get_spec
from tests.unit.controller.features.slurm.cluster_runner import (
    FACTS_BY_HOST,
    H100,
    SLURM,
    build_node_facts,
    format_findings,
    override_n2,
    replace_resources,
)


def get_slurm_spec(plans, host="head"):
    return get_spec(plans[host], "slurm", "slurm")


def find_config_line(plans, prefix):
    return next(line for line in get_slurm_spec(plans).config.splitlines() if line.startswith(prefix))


def select_facts(*hosts):
    return {host: FACTS_BY_HOST[host] for host in hosts}


def test_plan_gives_each_host_the_same_config_and_only_its_own_daemon(cluster):
    plans = cluster.plan_hosts()
    specs = [get_slurm_spec(plans, host) for host in FACTS_BY_HOST]
    assert len({spec.config for spec in specs}) == 1
    assert find_config_line(plans, "NodeName=n1") == (
        "NodeName=n1 NodeHostname=n1 NodeAddr=10.1.0.2 CPUs=64 Sockets=2 CoresPerSocket=16 ThreadsPerCore=2 "
        "RealMemory=486400 Features=x86_64 Gres=gpu:h100:2"
    )
    assert [spec.packages.names[0] for spec in specs] == ["slurmctld", "slurmd", "slurmd"]


@pytest.mark.parametrize("host", ["head", "n2"])
def test_config_does_not_depend_on_which_hosts_are_probed(cluster, host):
    expected_config = get_slurm_spec(cluster.plan_hosts()).config
    assert get_slurm_spec(cluster.plan_hosts(select_facts(host)), host).config == expected_config


def test_config_lists_unprobed_node_and_preserves_its_line(cluster):
    plans = cluster.plan_hosts(select_facts("head", "n1"))
    assert "Nodes=n1,n2" in find_config_line(plans, "PartitionName")
    assert get_slurm_spec(plans).preserved_line_keys == ("NodeName=n2",)


def test_config_gives_unprobed_node_its_declared_gpus(cluster):
    declaration = build_declaration(slurm=SLURM, hardware={"gpus": ["GH200"], "arch": "aarch64", "os": "debian-13"})
    plans = cluster.plan_hosts(select_facts("head", "n1"), host_declarations={"n2": declaration})
    assert find_config_line(plans, "NodeName=n2") == "NodeName=n2 Gres=gpu:gh200:1"


def test_small_memory_variation_changes_neither_lock_nor_config(cluster):
    expected_config = get_slurm_spec(cluster.plan_hosts()).config
    assert get_slurm_spec(cluster.plan_hosts(override_n2(memory_mib=511100))).config == expected_config
    assert not cluster.has_changed_lock
    assert "RealMemory=243200" in find_config_line(cluster.plan_hosts(override_n2(memory_mib=256000)), "NodeName=n2")


def test_config_uses_most_common_network_unless_one_is_declared(cluster):
    addresses_by_host = {
        "head": ("192.0.2.7/24", "10.1.0.1/16", "10.9.0.1/24"),
        "n1": ("10.1.0.2/16", "10.9.0.2/24"),
        "n2": ("10.1.0.3/16", "10.9.0.3/24"),
    }
    facts = {
        host: replace_resources(FACTS_BY_HOST[host], ip_addresses=addresses_by_host[host]) for host in FACTS_BY_HOST
    }
    assert find_config_line(cluster.plan_hosts(facts), "SlurmctldHost") == "SlurmctldHost=head(10.1.0.1)"
    plans = cluster.plan_hosts(facts, slurm=SLURM | {"network": "10.9.0.0/24"})
    assert find_config_line(plans, "SlurmctldHost") == "SlurmctldHost=head(10.9.0.1)"
    plans = cluster.plan_hosts(facts, slurm=SLURM | {"network": "10.8.0.0/24"})
    assert "n1 has no address in 10.8.0.0/24" in format_findings(plans)


@pytest.mark.parametrize(
    ("cgroup_version", "os_name", "settings", "is_confined"),
    [
        ("v2", "debian-13", {}, True),
        ("v1", "ubuntu-22.04", {}, True),
        ("v2", "ubuntu-22.04", {}, False),
        ("", "debian-13", {}, False),
        ("v2", "debian-13", {"cgroups": False}, False),
    ],
)
def test_config_confines_jobs_if_node_supports_it(cluster, cgroup_version, os_name, settings, is_confined):
    plans = cluster.plan_hosts(override_n2(os=os_name, cgroup_version=cgroup_version), slurm=SLURM | settings)
    spec = get_slurm_spec(plans, "n2")
    assert ("task/cgroup" in spec.config) == is_confined
    assert ("ConstrainDevices=yes" in spec.cgroup_config) == is_confined


def test_required_confinement_fails_only_node_without_cgroups(cluster):
    plans = cluster.plan_hosts(override_n2(cgroup_version=""), slurm=SLURM | {"cgroups": True})
    assert [host for host in FACTS_BY_HOST if plans[host].execution_plan.error_message] == ["n2"]


@pytest.mark.parametrize(
    ("runs_slurmd", "upgrade", "expected_gres"),
    [(False, False, "gpu:3g.20gb:2"), (True, False, "gpu:1g.5gb:1,gpu:4g.20gb:1"), (True, True, "gpu:3g.20gb:2")],
)
def test_config_lists_mig_instances_that_node_has_after_run(cluster, runs_slurmd, upgrade, expected_gres):
    facts = override_n2(runs_slurmd=runs_slurmd, mig_layouts=("1g.5gb,4g.20gb",))
    declaration = build_declaration(slurm=SLURM, gpu={"mig": {"3g.20gb": 2}})
    plans = cluster.plan_hosts(facts, upgrade=upgrade, host_declarations={"n2": declaration})
    assert find_config_line(plans, "NodeName=n2").endswith(f"Gres={expected_gres}")


@pytest.mark.parametrize(("upgrade", "expected_gres"), [(False, "gpu:3g.20gb:2"), (True, "gpu:a100:1")])
def test_config_lists_whole_gpu_after_layout_is_restored(cluster, upgrade, expected_gres):
    facts = override_n2(runs_slurmd=True, mig_layouts=("3g.20gb,3g.20gb",), original_mig_layouts=("",))
    plans = cluster.plan_hosts(facts, upgrade=upgrade, host_declarations={"n2": build_declaration(slurm=SLURM, gpu={})})
    assert find_config_line(plans, "NodeName=n2").endswith(f"Gres={expected_gres}")


def test_declared_settings_override_defaults_and_are_escaped(cluster):
    partition = SLURM["partitions"][0] | {"settings": {"AllowGroups": ["a#b", "c d"], "DefMemPerGPU": 9}}
    settings = {"mpidefault": "pmix", "DisableRootJobs": True}
    plans = cluster.plan_hosts(slurm=SLURM | {"settings": settings, "partitions": partition})
    assert {"mpidefault=pmix", "DisableRootJobs=YES"} <= set(get_slurm_spec(plans).config.splitlines())
    assert "MpiDefault" not in get_slurm_spec(plans).config
    assert find_config_line(plans, "PartitionName").endswith(r'MaxTime=04:00:00 AllowGroups="a\#b,c d" DefMemPerGPU=9')


def test_controller_spec_lists_compute_nodes_and_probed_submit_hosts(cluster):
    declarations = {"login1": build_declaration(slurm=SLURM), "login2": build_declaration(slurm=SLURM)}
    plans = cluster.plan_hosts(
        FACTS_BY_HOST | {"login1": build_node_facts("login1", 4)}, host_declarations=declarations
    )
    assert get_slurm_spec(plans).peer_node_names == {"login1": "", "n1": "n1", "n2": "n2"}


def test_groups_digest_depends_only_on_group_memberships(cluster):
    def get_digest(**settings):
        return get_slurm_spec(cluster.plan_hosts(users=[{"name": "user1"} | settings])).groups_digest

    assert get_digest() == get_digest(uid=20000) == ""
    assert get_digest(groups=["a", "b"]) == get_digest(groups=["b", "a"]) != get_digest(groups=["a"])


@pytest.mark.parametrize(
    ("gpu_name", "expected_type"),
    [(H100, "h100"), (A100, "a100"), ("GH200", "gh200"), ("RTX 4090", "rtx_4090"), ("10de:fffe", "nvidia_fffe")],
)
def test_get_gres_type_returns_model(gpu_name, expected_type):
    assert get_gres_type(gpu_name, load_tables({})) == expected_type


@pytest.mark.parametrize(("host", "expected_name"), [("gpu1.example.org", "gpu1"), ("10.0.0.5", "ip-10-0-0-5")])
def test_get_slurm_node_name_derives_name_from_inventory_name(host, expected_name):
    assert get_slurm_node_name(host) == expected_name
