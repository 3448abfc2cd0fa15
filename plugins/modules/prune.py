#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: prune
short_description: Remove generations and images that were retired long ago
description:
  - One is retired once neither the plan nor a link or modulefile names it.
  - Keeps what gpufleet did not make, what is in use, and what someone added anything to.
author: The gpufleet maintainers
extends_documentation_fragment: [gpufleet.stack.site]
options:
  prune:
    description: What must stay.
    type: dict
    required: true
    suboptions:
      planned: {description: Paths that the plan names., type: list, elements: str, required: true}
      days: {description: What was retired within this many days., type: int, default: 30}
      usage:
        description: What the hosts of the prefix use, from M(gpufleet.stack.usage). This host's processes are added.
        type: dict
        suboptions:
          references:
            description: The references to files in the prefix.
            type: list
            elements: dict
            suboptions:
              holder: {description: "The process, job or file that has the reference.", type: str, required: true}
              path: {description: The path in the prefix. A Slurm job has none., type: str}
              start_time: {description: When the process or job began. In Unix seconds., type: int, default: 0}
          missing_hosts: {description: Hosts that did not report and so may use anything., type: list, elements: str}
"""

EXAMPLES = r"""
- name: Remove what has been retired for a week
  gpufleet.stack.prune:
    site: {prefix: /opt/gpufleet}
    prune: {planned: [], days: 7}
"""

RETURN = r"""
changes:
  description: What was removed, or would be in check mode.
  returned: always
  type: list
  elements: str
notices:
  description: Why an old generation stays.
  returned: always
  type: list
  elements: str
"""

from ..module_utils._core.module_runner import converge
from ..module_utils._resources.cleanup.prune import compare

if __name__ == "__main__":
    converge("prune", compare)
