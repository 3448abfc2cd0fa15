#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: slurm
short_description: Configure and run Slurm on one host
description:
  - Writes C(slurm.conf), C(cgroup.conf) and C(gres.conf), and puts the old ones back if a daemon will not start.
  - To change all hosts of a cluster or none, use the role C(gpufleet.stack.slurm).
  - A change that could end a job waits. Resumes only the nodes that it drained itself.
author: The gpufleet maintainers
extends_documentation_fragment: [gpufleet.stack.site]
options:
  slurm:
    description: The host's part in the cluster.
    type: dict
    required: true
    suboptions:
      config: {description: The text of C(slurm.conf)., type: str, required: true}
      cgroup_config: {description: The text of C(cgroup.conf)., type: str, required: true}
      user: {description: The account that runs slurmctld., type: str, required: true}
      is_controller: {description: Runs slurmctld., type: bool, default: false}
      node: {description: Runs slurmd as the node of this name., type: str}
      cards:
        description: The GPUs that its line counts.
        type: list
        elements: dict
        suboptions:
          type: {description: Its type in Slurm., type: str, required: true}
          mig: {description: The profile of each MIG instance., type: list, elements: str}
      task_prolog: {description: The text of a script that C(slurm.conf) names., type: str}
      unseen: {description: "Lines that stay as they are, like V(NodeName=gpu2).", type: list, elements: str}
      take_over: {description: "Replaces someone else's files, and keeps copies.", type: bool, default: false}
      only: {description: Changes just what concerns the hardware of this node., type: str}
      peers: {description: "On the controller, the node name of each other host, or an empty string.", type: dict}
      unprobed_peers: {description: Those of them that this run did not reach., type: list, elements: str}
      groups_digest: {description: "On the controller, a digest of its declared group memberships.", type: str}
      step:
        description: Set by M(gpufleet.stack.slurm_rollout). Without it, the module changes this host on its own.
        type: dict
        suboptions:
          name: {description: The step., type: str, choices: [prepare, activate, commit, rollback], required: true}
          wait_reason: {description: Why the controller keeps its C(slurm.conf)., type: str}
          controller_config: {description: The C(slurm.conf) that slurmctld runs., type: str}
          absent_hosts: {description: The hosts that miss the change., type: list, elements: str}
      packages:
        description: As O(gpufleet.stack.packages#module:packages).
        type: dict
        required: true
"""

EXAMPLES = r"""
- name: Make the host what the plan says
  gpufleet.stack.slurm:
    site: {prefix: /opt/gpufleet}
    slurm: "{{ lookup('gpufleet.stack.plan', 'slurm').slurm }}"
"""

RETURN = r"""
changes:
  description: What was changed, or would be in check mode.
  returned: always
  type: list
  elements: str
notices:
  description: What the admin should know, such as a change that waits.
  returned: always
  type: list
  elements: str
"""

from ..module_utils._core.module_runner import converge
from ..module_utils._resources.slurm.resource import compare

if __name__ == "__main__":
    converge("slurm", compare)
