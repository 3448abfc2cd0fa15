#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: usage
short_description: Report which files of its prefixes a host uses
description:
  - Reads the host's processes and the Slurm queue, and for V(prune) searches home directories for venvs.
  - Needs the role C(gpufleet.stack.preflight) to have run. The report stays on the controller, for the prefix's writer.
author: The gpufleet maintainers
extends_documentation_fragment: [gpufleet.stack.read_only]
options:
  purpose:
    description: The step that reads the report. Except for V(prune), a host is only contacted if a removal is pending.
    type: str
    choices: [preview, toolkits, images, prune]
    required: true
"""

EXAMPLES = r"""
- name: Ask each host what it uses
  gpufleet.stack.usage: {purpose: prune}
"""

RETURN = ""

from ..module_utils._core.module_runner import run_query_module
from ..module_utils._resources.cleanup.usage import UsageQuery, find_usage

if __name__ == "__main__":
    run_query_module("usage", UsageQuery, find_usage)
