#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: displays
short_description: Let containers reach their users' X11 displays
description:
  - Has sshd forward X11 where it does not, and starts the relay's socket.
  - Never edits sshd's own files, so that removing its drop-in restores the original setting.
author: The gpufleet maintainers
extends_documentation_fragment: [gpufleet.stack.site]
options:
  displays:
    description: The relay.
    type: dict
    required: true
    suboptions:
      socket: {description: Its systemd unit., type: str, required: true}
      state:
        description: V(absent) stops the relay and removes the drop-in. Open windows stay.
        type: str
        choices: [present, absent]
        default: present
      override_sshd:
        description: Forward X11 even if sshd's configuration has C(X11Forwarding no).
        type: bool
        default: false
"""

EXAMPLES = r"""
- name: Start the relay
  gpufleet.stack.displays:
    site: {prefix: /opt/gpufleet}
    displays:
      socket: gpufleet-x11.socket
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
from ..module_utils._resources.workspaces.displays import compare

if __name__ == "__main__":
    converge("displays", compare)
