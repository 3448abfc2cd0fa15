#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: doctor
short_description: Exercise each layer of a host's GPU stack
description:
  - Changes nothing, leaves busy GPUs alone, and outlasts programs that hang.
  - Reserves a Slurm node while it computes on its GPUs.
  - What to expect comes from the host's declaration. M(gpufleet.stack.probe) must have run.
  - M(gpufleet.stack.diagnosis) gives what it found. The playbook C(gpufleet.stack.doctor) does it all.
author: The gpufleet maintainers
extends_documentation_fragment: [gpufleet.stack.read_only]
options:
  exercise:
    description: Also compute on the GPUs, in environments and in images, and try the keys. Otherwise only look.
    type: bool
    default: true
  patience:
    description: Seconds that a program may take to answer. One that computes gets five times as long.
    type: int
    default: 60
"""

EXAMPLES = r"""
- name: Examine the host
  gpufleet.stack.doctor:
"""

RETURN = r"""
is_hung:
  description: Whether a GPU does not answer, so that other tasks should not ask it.
  returned: success
  type: bool
"""

from ..module_utils._core.module_runner import run_query_module
from ..module_utils._diagnostics.context import DiagnosticConfig
from ..module_utils._diagnostics.runner import run_diagnostics

if __name__ == "__main__":
    run_query_module("doctor", DiagnosticConfig, run_diagnostics)
