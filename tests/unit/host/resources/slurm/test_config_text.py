"""Tests how slurm.conf texts are compared and merged."""

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._resources.slurm import config_text
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.slurm.config_text import (
    MANAGED_HEADER,
    DisruptionScope,
)

CONFIG = f"""{MANAGED_HEADER}
SlurmctldHost=head(10.0.0.1)
SelectType=select/cons_tres
NodeName=n1 NodeAddr=10.0.0.2 Gres=gpu:h100:2
NodeName=n2 NodeAddr=10.0.0.3
PartitionName=gpu Nodes=n1,n2
"""


@pytest.mark.parametrize(
    ("old", "new", "expected_scope"),
    [
        ("10.0.0.", "10.9.0.", DisruptionScope()),
        ("Nodes=n1,n2", "Nodes=n1,n2,n3\nNodeName=n3\nMaxJobCount=5", DisruptionScope()),
        ("h100:2", "h100:1", DisruptionScope(nodes=("n1",))),
        ("NodeName=n2 NodeAddr=10.0.0.3\n", "", DisruptionScope(nodes=("n2",))),
        ("PartitionName=gpu", "PartitionName=main", DisruptionScope(partitions=("gpu",))),
        ("SelectType=select/cons_tres", "selecttype=select/linear", DisruptionScope(is_cluster_wide=True)),
        ("=head(", "=other(", DisruptionScope(is_cluster_wide=True)),
    ],
)
def test_compute_disruption_scope_includes_only_changes_that_could_end_jobs(old, new, expected_scope):
    assert config_text.compute_disruption_scope(CONFIG, CONFIG.replace(old, new)) == expected_scope


def test_compute_disruption_scope_is_cluster_wide_for_unmanaged_file():
    assert config_text.compute_disruption_scope(CONFIG.removeprefix(MANAGED_HEADER), CONFIG).is_cluster_wide


def test_replace_lines_takes_only_existing_lines_from_source():
    planned_text = CONFIG.replace(" NodeAddr=10.0.0.2 Gres=gpu:h100:2", "") + "NodeName=n10\n"
    assert config_text.replace_lines(planned_text, CONFIG, ["NodeName=n1", "NodeName=n10"]) == CONFIG + "NodeName=n10\n"
