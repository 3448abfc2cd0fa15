#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: removals
short_description: Delete the files of absent toolkits and images
description:
  - Keeps what a host of the prefix uses or may use, and says why.
  - Keeps an adopted directory, files that someone copied into a toolkit, and a SIF that another module names.
author: The gpufleet maintainers
extends_documentation_fragment: [gpufleet.stack.site]
options:
  removals:
    description: What to delete.
    type: dict
    required: true
    suboptions:
      toolkits:
        description: The absent toolkits.
        type: list
        elements: dict
        suboptions: &item
          name: {description: The name of its module., type: str, required: true}
          arch: {description: Its CPU architecture., type: str, required: true}
      images:
        description: The absent images.
        type: list
        elements: dict
        suboptions: *item
      planned: {description: The SIF files of the images that stay., type: list, elements: str}
      usage: {description: "As O(gpufleet.stack.prune#module:prune.usage).", type: dict}
"""

EXAMPLES = r"""
- name: Delete a toolkit from a prefix that only this host uses
  gpufleet.stack.removals:
    site: {prefix: /opt/gpufleet}
    removals: {toolkits: [{name: cuda/12.2, arch: x86_64}]}
"""

RETURN = r"""
changes:
  description: What was removed, or would be in check mode.
  returned: always
  type: list
  elements: str
notices:
  description: Why files stay.
  returned: always
  type: list
  elements: str
"""

from ..module_utils._core.module_runner import converge
from ..module_utils._resources.cleanup.removals import compare

if __name__ == "__main__":
    converge("removals", compare)
