#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: files
short_description: Write files and links that gpufleet owns
description:
  - Writes many files in one call, each atomically.
  - A ledger in the prefix says which files gpufleet made. The module fails rather than replace any other.
author: The gpufleet maintainers
extends_documentation_fragment: [gpufleet.stack.site]
options:
  files:
    description: The files.
    type: list
    elements: dict
    required: true
    suboptions:
      path: {description: Where it goes. Folders are made., type: str, required: true}
      content: {description: Its text., type: str}
      link: {description: Makes it a link to this path instead., type: str}
      mode: {description: "Its permissions, octal like V(0750) or symbolic like V(u+x).", type: raw, default: "0644"}
      keep: {description: "Write it where it is missing, and otherwise leave it alone.", type: bool, default: false}
      outdated: {description: A file that holds one of these texts is not kept., type: list, elements: str}
      absent: {description: "Remove it, if gpufleet made it.", type: bool, default: false}
      append:
        description: "Add the content to a file of someone else's, where that exists."
        type: bool
        default: false
"""

EXAMPLES = r"""
- name: Publish a modulefile
  gpufleet.stack.files:
    site: {prefix: /opt/gpufleet}
    files:
      - path: /opt/gpufleet/x86_64/modules/hello
        content: "#%Module\nsetenv HELLO world\n"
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
from ..module_utils._resources.files.resource import compare

if __name__ == "__main__":
    converge("files", compare)
