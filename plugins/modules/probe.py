#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: probe
short_description: Look at a host's OS, CPU, kernel, GPUs and driver
description:
  - Takes the place of fact gathering. It changes nothing, needs no root, and finds GPUs before any driver does.
  - A host without C(gpufleet_*) variables is not contacted.
  - Of a host that has C(gpufleet_slurm), it also counts CPUs, memory, addresses and MIG instances.
author: The gpufleet maintainers
extends_documentation_fragment: [gpufleet.stack.read_only]
options:
  patience:
    description: Seconds to wait for C(nvidia-smi), after which the MIG instances count as unknown.
    type: int
    default: 60
"""

EXAMPLES = r"""
- name: Probe the host
  gpufleet.stack.probe:
"""

RETURN = r"""
machine:
  description: What was found.
  returned: when the host declares something
  type: dict
  sample: {os: debian-12, arch: x86_64, glibc: "2.36", gpus: ["10de:1db4"]}
"""

from dataclasses import replace

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._core.host_context import HostContext, HostSettings
from ..module_utils._facts import node_resources, nvidia_smi
from ..module_utils._facts.host_facts import gather_host_facts
from ..module_utils._resources.gpu import original_settings
from ..module_utils._utils.errors import HostError
from ..module_utils._utils.serialization import serialize

if __name__ == "__main__":
    options = {"resources": {"type": "bool", "default": False}, "patience": {"type": "int", "default": 60}}
    module = AnsibleModule(options, supports_check_mode=True)
    try:
        resources = None
        if module.params["resources"]:
            resources = node_resources.gather_node_resources(
                HostContext(HostSettings("/")).get_command_output,
                nvidia_smi.query_mig_layouts(module.params["patience"]),
            )
            resources = replace(
                resources, original_mig_layouts=original_settings.list_original_layouts(resources.mig_layouts or ())
            )
        module.exit_json(changed=False, machine=serialize(replace(gather_host_facts(), resources=resources)))
    except HostError as error:
        module.fail_json(msg=str(error))
