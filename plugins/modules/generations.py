#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: generations
short_description: Find the generations that an environment could return to
description:
  - Writes nothing. A build that failed or was killed is not among them.
author: The gpufleet maintainers
extends_documentation_fragment: [gpufleet.stack.read_only, gpufleet.stack.site]
options:
  generations:
    description: The folders of the planned generations.
    type: list
    elements: str
    required: true
"""

EXAMPLES = r"""
- name: Find what lies beside the planned generation
  gpufleet.stack.generations:
    site: {prefix: /opt/gpufleet}
    generations: "{{ lookup('gpufleet.stack.generations', 'env:vision').planned }}"
"""

RETURN = r"""
whole:
  description: For each planned generation, those beside it that were built and passed their test.
  returned: always
  type: dict
"""

from ..module_utils._core.module_runner import answer
from ..module_utils._resources.generations.records import whole

if __name__ == "__main__":
    answer("generations", whole)
