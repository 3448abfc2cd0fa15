#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: accounts
short_description: Keep accounts with their passwords, groups and SSH keys
description:
  - Handles any number of accounts in one call. Files in a home are written as its user. No home is ever removed.
  - Removals of access come first, go ahead whatever else fails, and are verified.
author: The gpufleet maintainers
extends_documentation_fragment: [gpufleet.stack.site]
options:
  accounts:
    description: The accounts.
    type: list
    elements: dict
    required: true
    suboptions:
      name: {description: The name of the user or of the directory group., type: str, required: true}
      kind:
        description:
          - V(local) is created where it is missing. V(directory) never is.
          - V(directory_group) stands for its members, and only the options about groups apply.
        type: str
        choices: [local, directory, directory_group]
        default: local
      state:
        description:
          - V(locked) ends logins, sessions and services.
          - V(absent) also removes an account that this module made.
        type: str
        choices: [present, locked, absent]
        default: present
      uid: {description: The uid. An existing account with another one is an error., type: int}
      usual_uid: {description: The uid for a new account. An existing one with another gets a notice., type: int}
      key: {description: Which of O(site.keys) is the hash of the password., type: str}
      groups: {description: Groups to join. Missing ones are made., type: list, elements: str}
      gids: {description: The gid of each group that has to be created. Others become system groups., type: dict}
      leaves: {description: Groups not to be in., type: list, elements: str}
      rootless:
        description: The user moves to a rootless daemon, so leaves the docker group only when their containers stop.
        type: bool
        default: false
      ssh_keys: {description: Public keys to add., type: list, elements: str}
      revoked_ssh_keys: {description: Public keys to remove wherever sshd reads them., type: list, elements: str}
"""

EXAMPLES = r"""
- name: Create an account that may use Docker
  gpufleet.stack.accounts:
    site: {prefix: /opt/gpufleet}
    accounts:
      - {name: user1, uid: 2001, groups: [docker]}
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
from ..module_utils._resources.accounts.resource import compare

if __name__ == "__main__":
    converge("accounts", compare, lock_records=True)
