#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: mac
short_description: Set up CUDA on a Mac with High Sierra
description:
  - Installs NVIDIA's web driver, Xcode, CUDA and cuDNN from files on the Mac, runs the builds, and tries the GPU.
  - It changes nothing while a file that it needs is missing, and it never restarts the Mac.
author: The gpufleet maintainers
extends_documentation_fragment: [gpufleet.stack.site]
options:
  mac:
    description: What the Mac is to have.
    type: dict
    required: true
    suboptions:
      accepts_licenses: {description: Whether the admin accepts Xcode's and CUDA's., type: bool, required: true}
      web_driver:
        description: The one for this build of macOS.
        type: dict
        required: true
        suboptions: &part
          version: {description: The release., type: str, required: true}
          download: {description: The file on the Mac that holds it., type: str, required: true}
          path: {description: Where it goes., type: str}
      xcode: {description: The Xcode to select., type: dict, required: true, suboptions: *part}
      cuda: {description: The toolkit., type: dict, required: true, suboptions: *part}
      cudnn: {description: It goes into the toolkit., type: dict, suboptions: *part}
      trial: {description: A script that fails unless the GPU works., type: str, required: true}
      products:
        description: What to build. Each is built again when its script changes.
        type: list
        elements: dict
        suboptions:
          name: {description: What to call it., type: str, required: true}
          script: {description: For bash., type: str, required: true}
          makes: {description: The paths that it leaves., type: list, elements: str, required: true}
          needs: {description: Paths that must be there before., type: list, elements: str}
"""

EXAMPLES = r"""
- name: Set up the Mac as planned
  gpufleet.stack.mac:
    site: "{{ lookup('gpufleet.stack.plan', 'macos').site }}"
    mac: "{{ lookup('gpufleet.stack.plan', 'macos').mac }}"
"""

RETURN = r"""
changes:
  description: What was changed, or would be in check mode.
  returned: always
  type: list
  elements: str
notices:
  description: What the admin should know, such as a restart that waits.
  returned: always
  type: list
  elements: str
"""

from ..module_utils._core.module_runner import converge
from ..module_utils._resources.macos.resource import compare

if __name__ == "__main__":
    converge("mac", compare)
