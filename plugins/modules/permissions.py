#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: permissions
short_description: Make a prefix writable by its owner only
description:
  - Removes group and world write access from gpufleet's directories in the prefix, including the caches.
  - Makes the files that gpufleet installed readable by all users. A private file that someone added stays private.
author: The gpufleet maintainers
extends_documentation_fragment: [gpufleet.stack.site]
options:
  permissions:
    description: The desired permissions.
    type: dict
    required: true
    suboptions:
      system_scope: {description: Also open a prefix directory with mode 0700 to all users., type: bool, default: false}
      excluded: {description: Files whose mode M(gpufleet.stack.files) sets., type: list, elements: str}
"""

EXAMPLES = r"""
- name: Repair the permissions in the default prefix
  gpufleet.stack.permissions:
    site: {prefix: /opt/gpufleet}
    permissions: {system_scope: true}
"""

RETURN = r"""
changes:
  description: What was changed, or would be in check mode.
  returned: always
  type: list
  elements: str
notices:
  description: The paths that belong to another account and cannot be repaired.
  returned: always
  type: list
  elements: str
"""

from ..module_utils._core.module_runner import converge
from ..module_utils._resources.prefixes.permissions import compare

if __name__ == "__main__":
    converge("permissions", compare)
