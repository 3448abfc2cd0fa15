#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: docker_users
short_description: Give users a Docker daemon of their own, and set up their clients
description:
  - Gives subordinate ids, lingering, and a local data folder where the home is not local. It starts no daemon.
  - Points each client at its user's daemon, and tells it the site's proxy.
  - Refuses rootless daemons on a host where slurmd runs.
author: The gpufleet maintainers
extends_documentation_fragment: [gpufleet.stack.site]
options:
  docker_users:
    description: Who gets what.
    type: dict
    required: true
    suboptions:
      rootless:
        description: They get a daemon of their own.
        type: dict
        suboptions: &recipients
          users: {description: Local accounts., type: list, elements: str}
          directory_users: {description: Accounts from a directory., type: list, elements: str}
          directory_groups: {description: Groups whose members count., type: list, elements: str}
          excluded: {description: Members who do not., type: list, elements: str}
      shared:
        description: They use the shared daemon.
        type: dict
        suboptions: *recipients
      revoked:
        description: They lose their own daemon, and keep its data.
        type: dict
        suboptions: *recipients
      data: {description: A local folder for the data of all daemons., type: str}
"""

EXAMPLES = r"""
- name: Give a user a daemon
  gpufleet.stack.docker_users:
    site: {prefix: /opt/gpufleet}
    docker_users:
      rootless: {users: [user1]}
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
from ..module_utils._resources.docker.users import compare

if __name__ == "__main__":
    converge("docker_users", compare)
