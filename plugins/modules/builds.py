#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: builds
short_description: Build wheels from locked sources
description:
  - Fetches each source, checks it against its commit or hash, and runs its script in an environment of its own.
  - The script outlives the SSH session, and the next call rejoins it. A failure shows the end of its log.
  - A wheel that is whole is never built again.
author: The gpufleet maintainers
extends_documentation_fragment: [gpufleet.stack.site]
options:
  builds:
    description: The wheels, built in this order.
    type: list
    elements: dict
    required: true
    suboptions:
      name: {description: What messages call it., type: str, required: true}
      path: {description: The wheel's folder. Other inputs need another folder., type: str, required: true}
      source:
        description: A commit, a file or an address. Without any of them, the release's source archive in the index.
        type: dict
        required: true
        suboptions:
          project: {description: Its name in the index., type: str, required: true}
          version: {description: Its release in the index., type: str}
          git: {description: The repository., type: str}
          commit: {description: The commit., type: str}
          file:
            description: An archive on the controller.
            type: dict
            suboptions: &upload
              source: {description: Its path there., type: str, required: true}
              sha256: {description: Its hash., type: str, required: true}
              size: {description: Its size in bytes., type: int, required: true}
          url: {description: The address of an archive., type: str}
          sha256: {description: The hash that a download must have., type: str}
          index: {description: The index. uv's default where left out., type: str}
      script:
        description: For bash. It finds C(source/) and C(1.patch) and so on, and leaves one wheel in C(wheels/).
        type: str
        required: true
      environment:
        description:
          - What it is compiled in, as one entry for M(gpufleet.stack.prefixes).
          - The folder above that path holds the job, and the next one the log. Both must be the build's own.
        type: dict
        required: true
      patches: {description: Files on the controller., type: list, elements: dict, suboptions: *upload}
      requires: {description: The normalized names of all that the wheel may require., type: list, elements: str}
      megabytes: {description: The memory cap. None where left out., type: int, default: 0}
      megabytes_per_job: {description: What one compiler is expected to need., type: int, default: 2048}
      jobs: {description: How many compilers run at once. By cores and memory where left out., type: int, default: 0}
      cuobjdump: {description: The program that lists the wheel's GPU code., type: str}
      capabilities: {description: The GPUs that this code must serve., type: list, elements: str}
"""

EXAMPLES = r"""
- name: Build the planned wheels
  gpufleet.stack.builds:
    site: "{{ lookup('gpufleet.stack.plan', 'builds').site }}"
    builds: "{{ lookup('gpufleet.stack.plan', 'builds').builds }}"
"""

RETURN = r"""
changes:
  description: What was changed, or would be in check mode.
  returned: always
  type: list
  elements: str
notices:
  description: What the admin should know.
  returned: always
  type: list
  elements: str
"""

from ..module_utils._core.module_runner import converge
from ..module_utils._resources.builds.resource import compare

if __name__ == "__main__":
    converge("builds", compare)
