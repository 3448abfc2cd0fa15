#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: maintenance
short_description: Take a host out of service for an upgrade, or put it back
description:
  - Notes on the host that an upgrade has begun, so that the next run completes one that was interrupted.
  - Drains a Slurm node that is in service. Resumes it only while its reason is gpufleet's own.
author: The gpufleet maintainers
extends_documentation_fragment: [gpufleet.stack.site]
options:
  maintenance:
    description: What is wanted.
    type: dict
    required: true
    suboptions:
      active: {description: Whether the host is to be out of service., type: bool, required: true}
      slurm_node: {description: The host's name in Slurm. Found out where left out., type: str}
"""

EXAMPLES = r"""
- name: Drain this node
  gpufleet.stack.maintenance:
    site: {prefix: /opt/gpufleet}
    maintenance: {active: true}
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
from ..module_utils._resources.maintenance.resource import compare

if __name__ == "__main__":
    converge("maintenance", compare)
