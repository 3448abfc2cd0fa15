#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: packages
short_description: Install packages with apt or dnf
description:
  - Installs what is missing, and never removes a package. Needs no python3-apt, so check mode works on a bare host.
  - Waits for apt's locks, finishes a killed install, and leaves apt usable after a failed one.
author: The gpufleet maintainers
extends_documentation_fragment: [gpufleet.stack.site]
options:
  packages:
    description: What to install.
    type: dict
    required: true
    suboptions:
      names: {description: The packages., type: list, elements: str, required: true}
      services: {description: Units that must be enabled and running., type: list, elements: str}
      at_next_boot: {description: Only enables the units., type: bool, default: false}
      optional_services:
        description: Units that are disabled again once O(packages.services) lacks them, if this module enabled them.
        type: list
        elements: str
      origin:
        description: Where the packages come from, beside what the host has turned on.
        type: dict
        suboptions:
          tool: {description: The package manager., type: str, choices: [apt, dnf], default: apt}
          components: {description: "Of the distribution: apt's components, or dnf's ids.", type: list, elements: str}
          release_packages: {description: The distribution's packages that add a repository., type: list, elements: str}
          repositories:
            description: Others. One that the host lists already is used as it is.
            type: list
            elements: dict
            suboptions:
              name: {description: Names its files., type: str, required: true}
              address: {description: A flat repository for apt or a base address for dnf., type: str, required: true}
              key_url: {description: Its OpenPGP keys., type: str, required: true}
              fingerprints: {description: The only keys that may be among them., type: list, elements: str}
              dnf_id: {description: The id under which the host may list it., type: str}
"""

EXAMPLES = r"""
- name: Install Docker
  gpufleet.stack.packages:
    site: {prefix: /opt/gpufleet}
    packages:
      names: [docker.io]
      services: [docker]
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
from ..module_utils._resources.packages.resource import compare

if __name__ == "__main__":
    converge("packages", compare)
