#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: docker_daemon
short_description: Configure and install the Docker daemon
description:
  - Merges settings into C(daemon.json), gives the daemon the site's proxy, and trusts the site's authorities.
  - Has the daemon validate the settings, restarts it only while no container runs, and restores the old settings if it
    will not start.
author: The gpufleet maintainers
extends_documentation_fragment: [gpufleet.stack.site]
options:
  docker_daemon:
    description: The daemon.
    type: dict
    required: true
    suboptions:
      settings: {description: Merged into C(daemon.json). Other keys stay., type: dict}
      defaults: {description: Merged in where C(daemon.json) has no value., type: dict}
      restore:
        description: Give keys that an earlier run set, and that are no longer given, their original values.
        type: bool
        default: false
      packages:
        description: As O(gpufleet.stack.packages#module:packages). They come after the settings are written.
        type: dict
"""

EXAMPLES = r"""
- name: Choose a log driver
  gpufleet.stack.docker_daemon:
    site: {prefix: /opt/gpufleet}
    docker_daemon:
      settings: {log-driver: local}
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
from ..module_utils._resources.docker.daemon import compare

if __name__ == "__main__":
    converge("docker_daemon", compare)
