"""Plans a Slurm cluster of one controller and two compute nodes, for the tests of slurm and jobs."""

from dataclasses import replace

from ansible_collections.gpufleet.stack.plugins.module_utils._facts.node_resources import NodeResources
from ansible_collections.gpufleet.stack.plugins.plugin_utils._lock import LockStore
from ansible_collections.gpufleet.stack.plugins.plugin_utils._planner import plan_fleet
from tests.unit.builders import A100, TODAY, build_declaration, build_facts

H100 = "10de:2330"
GROUPS = {"all": ["head", "n1", "n2"], "nodes": ["n1", "n2"]}
SLURM = {"controller": "head", "partitions": [{"name": "gpu", "group": "nodes", "max_time": "04:00:00"}]}


def build_node_facts(hostname, last_octet, *gpus, os="debian-13", **overrides):
    """Return the facts of a host with 64 CPUs and `gpus`. `overrides` replace fields of its NodeResources."""
    resources = NodeResources(hostname, (f"10.1.0.{last_octet}/16",), 2, 16, 2, 512000, cgroup_version="v2")
    return build_facts(*gpus, os=os, glibc="2.41", is_root=True, resources=replace(resources, **overrides))


FACTS_BY_HOST = {
    "head": build_node_facts("head", 1),
    "n1": build_node_facts("n1", 2, H100, H100),
    "n2": build_node_facts("n2", 3, A100),
}


def replace_resources(facts, **overrides):
    return replace(facts, resources=replace(facts.resources, **overrides))


def override_n2(**overrides):
    """Return FACTS_BY_HOST with the facts of n2 built from `overrides`."""
    return FACTS_BY_HOST | {"n2": build_node_facts("n2", 3, A100, **overrides)}


def format_findings(plans):
    """Return the controller's findings about jobs, partitions and Slurm as one string."""
    findings = plans["head"].findings
    return " ".join(str(finding) for finding in findings if finding.code.startswith(("job", "slurm", "partition")))


class ClusterRunner:
    """Simulates consecutive runs that share `lock_directory`."""

    def __init__(self, lock_directory):
        self.lock_directory = lock_directory
        self.has_changed_lock = False

    def plan_hosts(self, facts_by_host=FACTS_BY_HOST, *, upgrade=False, host_declarations=None, **variables):
        """Return the plans by host, and save the lock. Hosts that are not in `host_declarations` have `variables`."""
        declarations = dict.fromkeys(GROUPS["all"], build_declaration(**{"slurm": SLURM} | variables))
        declarations |= host_declarations or {}
        locks = LockStore(self.lock_directory, offline="jobs" in variables)  # jobs would make it solve Lmod
        plans = plan_fleet(declarations, facts_by_host, locks, TODAY, groups=GROUPS, upgrade=upgrade)
        hardware = {host: plan.hardware for host, plan in plans.items() if plan.hardware}
        self.has_changed_lock = bool(locks.list_pending_files(hardware))
        locks.save_files(hardware)
        return plans
