#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: driver
short_description: Install, hold, replace or remove NVIDIA's driver
description:
  - Makes one transaction, checks the running and the newest kernel's module, and blocks nouveau and nova.
  - Does not reboot. It gives a notice until the driver is loaded.
author: The gpufleet maintainers
extends_documentation_fragment: [gpufleet.stack.site]
options:
  driver:
    description: The driver.
    type: dict
    required: true
    suboptions:
      state: {description: Whether the driver is installed., type: str, choices: [present, absent], default: present}
      version: {description: The release or branch that must result., type: str}
      kernel_modules: {description: The flavour that must result., type: str, choices: ["", open, proprietary]}
      source: {description: Is recorded on the host as the driver's., type: str, choices: ["", distro, nvidia, none]}
      packages: {description: Those of that release. The first has the kernel modules., type: list, elements: str}
      companions: {description: Packages of any version., type: list, elements: str}
      headers: {description: "The headers' package, with C({kernel}). None for modules that come built.", type: str}
      per_kernel: {description: "Further packages for each kernel, likewise.", type: list, elements: str}
      services: {description: "Units to enable, and to start once the driver is loaded.", type: list, elements: str}
      may_replace: {description: Allows replacing packages under a loaded driver., type: bool, default: false}
      origin:
        description: As O(gpufleet.stack.packages#module:packages.origin).
        type: dict
"""

EXAMPLES = r"""
- name: Install Debian's driver
  gpufleet.stack.driver:
    site: {prefix: /opt/gpufleet}
    driver:
      version: "535"
      kernel_modules: proprietary
      source: distro
      packages: [nvidia-kernel-dkms, libcuda1, nvidia-smi]
      headers: linux-headers-{kernel}
      origin: {components: [contrib, non-free, non-free-firmware]}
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
from ..module_utils._resources.driver.resource import compare

if __name__ == "__main__":
    converge("driver", compare)
