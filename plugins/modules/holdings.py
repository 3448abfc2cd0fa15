#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: holdings
short_description: Gather a host's existing software, to start an inventory from
description:
  - Changes nothing and needs no root. Unlike M(gpufleet.stack.probe), it also contacts hosts that declare nothing.
author: The gpufleet maintainers
extends_documentation_fragment: [gpufleet.stack.read_only]
"""

EXAMPLES = r"""
- name: Gather the existing software
  gpufleet.stack.holdings:
"""

RETURN = r"""
holdings:
  description: The machine, and its accounts, CUDA toolkits, MIG layout and Slurm cluster.
  returned: success
  type: dict
way_in:
  description: The inventory's variables for reaching the host, without passwords.
  returned: always
  type: dict
"""


from ansible.module_utils.basic import AnsibleModule

from ..module_utils._diagnostics.host_inventory import gather_host_inventory
from ..module_utils._utils.errors import HostError
from ..module_utils._utils.serialization import serialize

if __name__ == "__main__":
    module = AnsibleModule({}, supports_check_mode=True)
    try:
        module.exit_json(changed=False, holdings=serialize(gather_host_inventory()))
    except (HostError, OSError) as error:
        module.fail_json(msg=str(error))
