"""Documentation only: the action of this name does the work, on the controller."""

DOCUMENTATION = r"""
module: pairs
short_description: Choose which hosts try NCCL with each other
description:
  - Pairs hosts that are in the same groups and have the same GPUs and NCCL, and an idle GPU each.
  - Run it once, after M(gpufleet.stack.doctor).
author: The gpufleet maintainers
extends_documentation_fragment: [gpufleet.stack.read_only]
"""

EXAMPLES = r"""
- name: Pair the hosts
  gpufleet.stack.pairs:
  run_once: true
  register: pairs
"""

RETURN = r"""
partners:
  description: For one host of each pair, its partner. With an odd number of hosts, one host is in two pairs.
  returned: success
  type: dict
"""
