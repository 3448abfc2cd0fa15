"""Builds the specs of the hosts of FakeSlurm's cluster."""

from ansible_collections.gpufleet.stack.plugins.module_utils._resources.packages.resource import PackagesSpec
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.slurm.config_text import MANAGED_HEADER
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.slurm.state import SlurmHostSpec

CONFIG = f"""{MANAGED_HEADER}
ClusterName=lab
SlurmctldHost=head(192.0.2.9)
SelectType=select/cons_tres
NodeName=node1 NodeAddr=192.0.2.1 RealMemory=1000
NodeName=node2 NodeAddr=192.0.2.2 RealMemory=2000
PartitionName=gpu Nodes=node1,node2
"""
NON_DISRUPTIVE_CONFIG = f"{CONFIG}MaxJobCount=500\n"
NODE1_CHANGED_CONFIG = CONFIG.replace("RealMemory=1000", "RealMemory=1500")
CLUSTER_CHANGED_CONFIG = CONFIG.replace("cons_tres", "linear")


def build_spec(config=CONFIG, **overrides):
    """Return the spec of a host without daemons, with the slurm.conf `config` and with `overrides`."""
    defaults = {
        "packages": PackagesSpec(()),
        "cgroup_config": f"{MANAGED_HEADER}\nConstrainCores=yes\n",
        "user": "root",
    }
    return SlurmHostSpec(config=config, **defaults | overrides)


def build_controller_spec(config=CONFIG, **overrides):
    peer_node_names = {"host1": "node1", "host2": "node2", "login": ""}
    return build_spec(config, is_controller=True, peer_node_names=peer_node_names, **overrides)


def build_node_spec(config=CONFIG, **overrides):
    return build_spec(config, node_name="node1", **overrides)
