#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: workspaces
short_description: Deliver Docker Compose projects to users' homes
description:
  - Delivers each project once, to C(~/Projects), as the user. Later only files that the user has not touched change.
  - In C(repo/.env), C(@UID@), C(@GID@), C(@GROUPS@), C(@PROJECT@), C(@PORT@) and C(@SHARED_MEMORY@) become the
    user's values.
  - Keeps each template on the host, for the command C(gpufleet-workspace).
author: The gpufleet maintainers
extends_documentation_fragment: [gpufleet.stack.site]
options:
  workspaces:
    description: The projects, and who gets them.
    type: dict
    required: true
    suboptions:
      users:
        description: Who gets every project, as O(gpufleet.stack.docker_users#module:docker_users.rootless).
        type: dict
      templates:
        description: The projects.
        type: list
        elements: dict
        suboptions:
          name: {description: The folder., type: str, required: true}
          files: {description: The text of each file by its path in the project., type: dict}
          binary: {description: The files whose text is base64., type: list, elements: str}
          executable: {description: The files that are programs., type: list, elements: str}
          folders: {description: Empty folders to make., type: list, elements: str}
      absent: {description: Templates to take off the host., type: list, elements: str}
"""

EXAMPLES = r"""
- name: Deliver a project
  gpufleet.stack.workspaces:
    site: {prefix: /opt/gpufleet}
    workspaces:
      users: {users: [user1]}
      templates:
        - {name: Sample, files: {repo/.env: "USER_ID=@UID@"}}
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
from ..module_utils._resources.workspaces.resource import compare

if __name__ == "__main__":
    converge("workspaces", compare)
