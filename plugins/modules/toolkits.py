#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: toolkits
short_description: Lay out CUDA toolkits with cuDNN and NCCL
description:
  - Joins CUDA, cuDNN and NCCL into one C(CUDA_HOME), and builds a program with it.
  - Each comes from the conda prefix at O(toolkits[].path), from archives or packages, or from a folder on the host.
  - Archives and packages are only unpacked. None of their scripts runs, and a driver in them is left out.
author: The gpufleet maintainers
extends_documentation_fragment: [gpufleet.stack.site]
options:
  toolkits:
    description: The toolkits.
    type: list
    elements: dict
    required: true
    suboptions:
      name: {description: Its module's name., type: str, required: true}
      path: {description: Its generation's folder., type: str, required: true}
      arch: {description: The CPU architecture that it is for., type: str, required: true}
      cxx: {description: The g++ that nvcc is to use., type: str}
      parts:
        description: CUDA and its libraries.
        type: list
        elements: dict
        required: true
        suboptions:
          name: {description: The component., type: str, choices: [cuda, cudnn, nccl], required: true}
          version: {description: The version that its files must have., type: str, required: true}
          path: {description: A folder on the host that holds it. It is only read., type: str}
          archives:
            description: Files on the controller that hold it.
            type: list
            elements: dict
            suboptions:
              source: {description: Its path on the controller., type: str, required: true}
              sha256: {description: The hash that it must have., type: str, required: true}
              size: {description: Its size in bytes., type: int, required: true}
          downloads:
            description: Packages that hold it.
            type: list
            elements: dict
            suboptions:
              url: {description: Where it is fetched from., type: str, required: true}
              sha256: {description: The hash that it must have., type: str, required: true}
              size: {description: Its size in bytes., type: int, required: true}
"""

EXAMPLES = r"""
- name: Lay out the planned toolkits
  gpufleet.stack.toolkits:
    site: "{{ lookup('gpufleet.stack.plan', 'cuda').site }}"
    toolkits: "{{ lookup('gpufleet.stack.plan', 'cuda').toolkits }}"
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
from ..module_utils._resources.toolkits.resource import compare

if __name__ == "__main__":
    converge("toolkits", compare)
