#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: grants
short_description: Remove the access that is no longer declared, and record the access that is
description:
  - Runs before any access is added. Each removal goes ahead whatever else fails, and is verified.
  - It never removes access that gpufleet did not grant, unless the declaration names it, and it deletes no data.
author: The gpufleet maintainers
extends_documentation_fragment: [gpufleet.stack.site]
options:
  grants:
    description: The declared access, as M(gpufleet.stack.plan) gives it.
    type: dict
    required: true
    suboptions:
      prefix: {description: "The declared prefix, where gpufleet 0.2 kept its records.", type: str, required: true}
      site_id: {description: The inventory. Without one nothing is revoked for being undeclared., type: str}
      former_site_ids: {description: Earlier ids of the same inventory., type: list, elements: str}
      revision: {description: The locked revision of the inventory's access., type: str}
      digest: {description: The digest of this host's declared access., type: str}
      declares_registries: {description: Whether C(gpufleet_registries) is set., type: bool, default: false}
      cluster_users: {description: Users whose Slurm jobs are not held., type: list, elements: str}
      revocations_only: {description: The run has failed and adds no access., type: bool, default: false}
      accounts: {description: As O(gpufleet.stack.accounts#module:accounts)., type: list, elements: dict}
      logins: {description: As O(gpufleet.stack.logins#module:logins)., type: list, elements: dict}
      docker_users: {description: As O(gpufleet.stack.docker_users#module:docker_users)., type: dict}
"""

EXAMPLES = r"""
- name: Remove and record access
  gpufleet.stack.grants:
    site: "{{ lookup('gpufleet.stack.plan', 'grants').site }}"
    grants: "{{ lookup('gpufleet.stack.plan', 'grants').grants }}"
"""

RETURN = r"""
changes:
  description: What was changed, or would be in check mode.
  returned: always
  type: list
  elements: str
notices:
  description: What the admin should know, such as what a locked user still has.
  returned: always
  type: list
  elements: str
"""

from ..module_utils._core.module_runner import converge
from ..module_utils._resources.grants.resource import compare

if __name__ == "__main__":
    converge("grants", compare, lock_records=True)
