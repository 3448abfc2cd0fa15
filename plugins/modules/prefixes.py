#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: prefixes
short_description: Build conda prefixes and virtual environments from a lock
description:
  - Installs exactly the given conda and pip packages with micromamba and uv, checking every hash.
  - Looks at every installed file on each run, and installs a damaged package again. A killed build starts over.
  - Keeps packages that others added. One that replaced a locked package is moved to C(.gpufleet/set-aside).
author: The gpufleet maintainers
extends_documentation_fragment: [gpufleet.stack.site]
options:
  prefixes:
    description: The prefixes, built in this order.
    type: list
    elements: dict
    required: true
    suboptions:
      name: {description: What messages call it., type: str, required: true}
      path: {description: Its folder. Other packages need another folder., type: str, required: true}
      micromamba:
        description: The installer, as a C(.tar.bz2) package.
        type: dict
        required: true
        suboptions: &conda_package
          url: {description: Where it is fetched from., type: str, required: true}
          sha256: {description: The hash that it must have., type: str, required: true}
          size: {description: "Its size in bytes, for progress.", type: int, default: 0}
      conda: {description: The conda packages., type: list, elements: dict, required: true, suboptions: *conda_package}
      pip:
        description: The pip packages.
        type: list
        elements: dict
        suboptions:
          name: {description: Its normalized name., type: str, required: true}
          version: {description: Its version., type: str, required: true}
          hashes: {description: The SHA-256 of each file that may be used., type: list, elements: str, required: true}
          index: {description: The index that has it. uv's default where left out., type: str}
          url: {description: "Its address, in place of an index. One for git ends in a commit.", type: str}
      pip_options: {description: "uv's options for further indexes, and the like.", type: list, elements: str}
      wheels: {description: Folders whose wheels go in last and bring no dependencies., type: list, elements: str}
      uv: {description: "The uv program on the host, for pip packages.", type: str}
      git: {description: "A git program, for a host that has none.", type: str}
      platform: {description: "Like V(aarch64-manylinux_2_28), where this host cannot run the prefix.", type: str}
      link: {description: "The link to the live generation, for the diff.", type: str}
      venv:
        description: Makes it a virtual environment. Its conda packages then go in the folder C(base).
        type: dict
        suboptions:
          prompt: {description: What its C(activate) shows., type: str, required: true}
          version: {description: "The Python that the lock is for, like V(3.12).", type: str, required: true}
          interpreter: {description: "The host's Python, in place of one in C(base).", type: str}
          system_site_packages: {description: It sees the interpreter's own packages., type: bool, default: false}
      imports:
        description: Makes it an environment, which is compiled to bytecode and must pass this test.
        type: dict
        suboptions:
          modules: {description: Modules that must import., type: list, elements: str}
          packages: {description: Packages whose main module must import., type: list, elements: str}
          variables: {description: Environment variables for the test., type: dict}
          setup: {description: Shell lines that come before each import., type: str}
      authorities: {description: A file in it that gets the system's and the site's certificate authorities., type: str}
      trial: {description: "A program in the prefix, with arguments, that must succeed.", type: list, elements: str}
"""

EXAMPLES = r"""
- name: Build the planned environments
  gpufleet.stack.prefixes:
    site: "{{ lookup('gpufleet.stack.plan', 'envs').site }}"
    prefixes: "{{ lookup('gpufleet.stack.plan', 'envs').prefixes }}"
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
from ..module_utils._resources.prefixes.resource import compare

if __name__ == "__main__":
    converge("prefixes", compare)
