#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: images
short_description: Provide container images as SIF files
description:
  - Pulls, copies or builds each. With none of O(images[].pull), O(images[].file) and O(images[].definition), it only
    checks the file that is there.
  - Checks free space, works in the scratch folder, and publishes a file only when it is whole.
author: The gpufleet maintainers
extends_documentation_fragment: [gpufleet.stack.site]
options:
  images:
    description: The images.
    type: list
    elements: dict
    required: true
    suboptions:
      name: {description: The name of its module., type: str, required: true}
      path: {description: The SIF file. Another image needs another path., type: str}
      arch: {description: The CPU architecture that it must be for., type: str}
      program: {description: The path of Apptainer or Singularity., type: str}
      pull:
        description: An image in a registry.
        type: dict
        suboptions: &pull
          source: {description: Its reference., type: str, required: true}
          size: {description: The size of its layers in bytes., type: int, default: 0}
          key: {description: Which of O(site.keys) to log in with., type: str}
          username: {description: The account at the registry. The default is NGC's., type: str, default: $oauthtoken}
      file:
        description: A SIF on the controller.
        type: dict
        suboptions: &upload
          source: {description: Its path there., type: str, required: true}
          sha256: {description: Its hash., type: str, required: true}
          size: {description: Its size in bytes., type: int, required: true}
      definition: {description: The text of a definition file., type: str}
      bases:
        description: Images to pull first. The definition finds them as C(.base-0.sif) and so on.
        type: list
        elements: dict
        suboptions: *pull
      context:
        description: Files on the controller that the definition finds by their bare names.
        type: list
        elements: dict
        suboptions: *upload
"""

EXAMPLES = r"""
- name: Pull a public image
  gpufleet.stack.images:
    site: {prefix: /opt/gpufleet}
    images:
      - name: cuda
        path: /opt/gpufleet/x86_64/images/cuda-12.4.1.sif
        pull: {source: "nvcr.io/nvidia/cuda:12.4.1-base-ubuntu22.04"}
        program: /usr/bin/apptainer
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
from ..module_utils._resources.images.resource import compare

if __name__ == "__main__":
    converge("images", compare)
