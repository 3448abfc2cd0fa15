#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: docker_images
short_description: Pull images into the shared Docker daemon
description:
  - Pulls each image by its digest and gives it its tag, after a look at the free space.
  - The key goes to the daemon through its API, and is not stored.
author: The gpufleet maintainers
extends_documentation_fragment: [gpufleet.stack.site]
options:
  docker_images:
    description: The images.
    type: list
    elements: dict
    required: true
    suboptions:
      name: {description: The name and tag that users give., type: str, required: true}
      pinned: {description: The repository and the digest., type: str, required: true}
      size: {description: The bytes to download., type: int, default: 0}
      credential:
        description: The login.
        type: dict
        suboptions:
          registry: {description: The server., type: str, required: true}
          key: {description: A reference into O(site.keys)., type: str, required: true}
          username: {description: The account at the registry. The default is NGC's., type: str, default: $oauthtoken}
"""

EXAMPLES = r"""
- name: Pull an image
  gpufleet.stack.docker_images:
    site: {prefix: /opt/gpufleet}
    docker_images:
      - name: nvcr.io/nvidia/pytorch:25.02-py3
        pinned: "nvcr.io/nvidia/pytorch@{{ digest }}"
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
from ..module_utils._resources.docker.images import compare

if __name__ == "__main__":
    converge("docker_images", compare)
