#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: idle
short_description: Wait until no Slurm job and no CUDA process is left
description:
  - Stops nothing. Fails when the time is up, or when the host is a Slurm node that is not drained.
author: The gpufleet maintainers
extends_documentation_fragment: [gpufleet.stack.read_only, gpufleet.stack.site]
options:
  idle:
    description: The wait.
    type: dict
    required: true
    suboptions:
      seconds: {description: The time limit., type: int, required: true}
      slurm_node: {description: The host's name in Slurm. Found out where left out., type: str}
"""

EXAMPLES = r"""
- name: Give the jobs an hour
  gpufleet.stack.idle:
    site: {prefix: /opt/gpufleet}
    idle: {seconds: 3600}
"""

RETURN = ""

from ..module_utils._core.module_runner import answer
from ..module_utils._resources.maintenance.idle import wait

if __name__ == "__main__":
    answer("idle", wait)
