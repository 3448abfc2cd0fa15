#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: removal_preview
short_description: List the files of absent toolkits and images that a run would delete
description:
  - Completes M(gpufleet.stack.survey), once all hosts have run M(gpufleet.stack.usage) with the purpose V(preview).
author: The gpufleet maintainers
extends_documentation_fragment: [gpufleet.stack.read_only]
"""

EXAMPLES = r"""
- name: List the removals
  gpufleet.stack.removal_preview:
"""

RETURN = r"""
work:
  description: The removals, in the form of M(gpufleet.stack.survey).
  returned: success
  type: dict
"""
