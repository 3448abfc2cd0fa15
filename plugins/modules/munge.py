#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: munge
short_description: Run munge with a cluster's key
description:
  - Makes a key on the controller, if it has none, and gives the other hosts that key.
  - Refuses to replace a key that it did not put there.
author: The gpufleet maintainers
extends_documentation_fragment: [gpufleet.stack.site]
options:
  munge:
    description: The service.
    type: dict
    required: true
    suboptions:
      source: {description: The host that has the key. Left out on that host., type: str}
      content: {description: "That key, in base64.", type: str}
      take_over: {description: "Replaces someone else's key, and keeps a copy.", type: bool, default: false}
      packages:
        description: As O(gpufleet.stack.packages#module:packages).
        type: dict
        required: true
"""

EXAMPLES = r"""
- name: Run munge on the controller
  gpufleet.stack.munge:
    site: {prefix: /opt/gpufleet}
    munge:
      packages: {names: [munge], services: [munge]}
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
from ..module_utils._resources.slurm.munge import compare

if __name__ == "__main__":
    converge("munge", compare)
