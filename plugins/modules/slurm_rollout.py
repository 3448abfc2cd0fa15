#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: slurm_rollout
short_description: Run one step of a Slurm change that reaches all hosts or none
description:
  - The action calls M(gpufleet.stack.slurm), and shares each host's progress with the rest of its cluster.
  - Run each step on all hosts before the next, in the order of the role C(gpufleet.stack.slurm).
author: The gpufleet maintainers
extends_documentation_fragment: [gpufleet.stack.site]
options:
  slurm:
    description: As O(gpufleet.stack.slurm#module:slurm).
    type: dict
    required: true
  step:
    description:
      - V(prepare) installs the packages, validates C(slurm.conf), and looks for jobs that the change could end.
      - V(activate) writes the files and restarts the daemons, on the controller first.
      - V(decide), on the controller, chooses between commit and rollback.
      - V(finish) commits or rolls back, on the controller last, which then resumes the nodes.
    type: str
    choices: [prepare, activate, decide, finish]
    required: true
  controller:
    description: The inventory name of the host that runs slurmctld.
    type: str
    required: true
  controller_record:
    description: The controller's C(/var/lib/gpufleet/slurm.json) in base64, for a run that does not change that host.
    type: str
    default: ""
"""

EXAMPLES = r"""
- name: Install Slurm and validate its configuration
  gpufleet.stack.slurm_rollout:
    site: {prefix: /opt/gpufleet}
    slurm: "{{ lookup('gpufleet.stack.plan', 'slurm').slurm }}"
    controller: head1
    step: prepare
"""

RETURN = r"""
changes:
  description: What was changed, or would be in check mode.
  returned: always
  type: list
  elements: str
"""

from ..module_utils._core.module_runner import run_query_module
from ..module_utils._resources.slurm.resource import get_rollout_status
from ..module_utils._resources.slurm.state import SlurmHostSpec

if __name__ == "__main__":
    run_query_module("slurm", SlurmHostSpec, get_rollout_status)
