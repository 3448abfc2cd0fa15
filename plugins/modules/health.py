#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: health
short_description: Say how the running driver differs from the plan
description:
  - Waits for the host to finish booting. Changes nothing.
author: The gpufleet maintainers
extends_documentation_fragment: [gpufleet.stack.read_only, gpufleet.stack.site]
options:
  health:
    description: What is expected.
    type: dict
    required: true
    suboptions:
      version: {description: The branch or release. The installed one where left out., type: str}
      kernel_modules: {description: Their flavour., type: str, choices: ["", open, proprietary]}
      services: {description: "Units that must run, such as Fabric Manager.", type: list, elements: str}
      controller: {description: The boot id of the machine that Ansible runs on., type: str}
      required: {description: Fail for any fault., type: bool, default: false}
      gpu:
        description: As O(gpufleet.stack.gpu#module:gpu). Only the MIG layouts and C(absent) are examined.
        type: dict
"""

EXAMPLES = r"""
- name: Require that the new driver works
  gpufleet.stack.health:
    site: {prefix: /opt/gpufleet}
    health: {version: 580.95.05, kernel_modules: open, required: true}
"""

RETURN = r"""
waiting:
  description: What calls for an upgrade, such as a driver that is not loaded.
  returned: success
  type: list
  elements: str
faults:
  description: That, and all else that makes the host unfit for work.
  returned: success
  type: list
  elements: str
is_unfinished:
  description: Whether an upgrade has begun here and not finished.
  returned: success
  type: bool
is_controller:
  description: Whether a reboot would take Ansible down with it.
  returned: success
  type: bool
mig_mode_is_pending:
  description: Whether a card changes its MIG mode at the next boot.
  returned: success
  type: bool
"""

from ..module_utils._core.module_runner import answer
from ..module_utils._resources.maintenance.health import examine

if __name__ == "__main__":
    answer("health", examine)
