#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: shared
short_description: See that a shared prefix has what this host needs
description:
  - Writes nothing. Fails where the prefix is not mounted, or where its writer has not built what the lock holds.
author: The gpufleet maintainers
extends_documentation_fragment: [gpufleet.stack.read_only, gpufleet.stack.site]
options:
  shared:
    description: What must be there.
    type: dict
    required: true
    suboptions:
      writer: {description: The host that fills the prefix., type: str, required: true}
      paths: {description: Files and folders that must exist., type: list, elements: str, required: true}
"""

EXAMPLES = r"""
- name: See the site's modules
  gpufleet.stack.shared:
    site: {prefix: /sw/gpufleet}
    shared: {writer: build1, paths: [/sw/gpufleet/init.sh]}
"""

RETURN = ""

from ..module_utils._core.module_runner import answer
from ..module_utils._resources.prefixes.shared_prefix import verify

if __name__ == "__main__":
    answer("shared", verify)
