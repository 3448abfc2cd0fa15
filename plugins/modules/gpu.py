#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: gpu
short_description: Set device nodes, MIG layouts, power limits and the CDI spec
description:
  - Works through the boot script that the role C(gpufleet.stack.gpu) installs, and only while a driver is loaded.
  - Never repartitions a card that is in use, or that Slurm hands out. It gives a notice instead.
author: The gpufleet maintainers
extends_documentation_fragment: [gpufleet.stack.site]
options:
  gpu:
    description: The settings.
    type: dict
    required: true
    suboptions:
      cards:
        description: The cards that have settings.
        type: list
        elements: dict
        suboptions:
          index: {description: Its number in C(nvidia-smi)., type: int, required: true}
          mig: {description: The profile of each MIG instance. An empty list turns MIG off., type: list, elements: str}
          power_limit: {description: Watts., type: int}
      cdi: {description: Expect C(nvidia-ctk) even where it is not installed yet., type: bool, default: false}
      absent: {description: Remove the boot unit and the CDI spec once no driver is loaded., type: bool, default: false}
      restore:
        description: Give settings that an earlier run made, and that O(gpu.cards) lacks, their original values.
        type: bool
        default: false
"""

EXAMPLES = r"""
- name: Halve the first card
  gpufleet.stack.gpu:
    site: {prefix: /opt/gpufleet}
    gpu:
      cards: [{index: 0, mig: [3g.20gb, 3g.20gb], power_limit: 250}]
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
from ..module_utils._resources.gpu.resource import compare

if __name__ == "__main__":
    converge("gpu", compare)
