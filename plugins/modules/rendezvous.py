#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: rendezvous
short_description: Have NCCL sum between the GPUs of two hosts
description:
  - The partner offers, and leaves a process that waits for a limited time. Then the task's own host joins it.
  - The result becomes a check of both hosts, which M(gpufleet.stack.doctor) must have examined.
author: The gpufleet maintainers
extends_documentation_fragment: [gpufleet.stack.read_only]
options:
  partner: {description: The other host., type: str, required: true}
  side:
    description: Delegate V(offer) to the partner, and after V(join) also V(release), which ends its Slurm reservation.
    type: str
    choices: [offer, join, release]
    required: true
  patience: {description: As for M(gpufleet.stack.doctor)., type: int, default: 60}
"""

EXAMPLES = r"""
- name: Have node2 offer a sum
  gpufleet.stack.rendezvous: {partner: node2, side: offer}
  delegate_to: node2

- name: Join it
  gpufleet.stack.rendezvous: {partner: node2, side: join}
"""

RETURN = ""

from ..module_utils._core.module_runner import run_query_module
from ..module_utils._diagnostics.network import NcclRendezvous, run_nccl_rendezvous

if __name__ == "__main__":
    run_query_module("rendezvous", NcclRendezvous, run_nccl_rendezvous)
