#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: survey
short_description: Detect a host's drift from its whole plan
description:
  - Plans every resource's changes in one read-only call. Its arguments come from M(gpufleet.stack.plan).
  - An error, such as an unmanaged file at a managed path, fails only this host, before anything is changed there.
author: The gpufleet maintainers
extends_documentation_fragment: [gpufleet.stack.read_only]
"""

EXAMPLES = r"""
- name: Find the roles that have pending changes
  gpufleet.stack.survey:
"""

RETURN = r"""
work:
  description: The changes that each role would make. Roles without any are left out.
  returned: success
  type: dict
notices:
  description: What the admin should know, such as a change that is deferred.
  returned: success
  type: list
  elements: str
"""

from ..module_utils._core.drift import run_drift_module
from ..module_utils._resource_types import RESOURCE_TYPES

if __name__ == "__main__":
    run_drift_module(RESOURCE_TYPES)
