#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: logins
short_description: Log users in to a container registry
description:
  - Merges the key into the files of Docker, Apptainer, enroot and the NGC CLI, as that user and with mode 0600.
  - Tries the key against the registry first.
author: The gpufleet maintainers
extends_documentation_fragment: [gpufleet.stack.site]
options:
  logins:
    description: The logins.
    type: list
    elements: dict
    required: true
    suboptions:
      user: {description: The account., type: str, required: true}
      registry: {description: The registry as host or host:port., type: str, required: true}
      key: {description: Which of O(site.keys) to use. Without one the user is logged out., type: str}
      username: {description: The account at the registry. The default is NGC's., type: str, default: $oauthtoken}
      is_ngc: {description: Whether the NGC CLI gets the key too., type: bool, default: true}
      org: {description: The organization for an NGC CLI that has none., type: str}
      directory:
        description: The account comes from a directory. It is passed over while it has no home.
        type: bool
        default: false
"""

EXAMPLES = r"""
- name: Log in a user with the key that is declared for them
  gpufleet.stack.logins:
    site: {prefix: /opt/gpufleet}
    logins:
      - {user: user1, registry: nvcr.io, key: users/user1}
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
from ..module_utils._resources.credentials.resource import compare

if __name__ == "__main__":
    converge("logins", compare)
