"""Ansible's INI inventory, also as Notepad saves it."""

DOCUMENTATION = r"""
name: ini
short_description: Read an INI inventory that may start with a byte order mark
description:
  - The same as P(ansible.builtin.ini#inventory), which takes such a mark for part of the first name.
  - The command line and the Python API use it in that plugin's place.
  - For C(ansible-playbook), name it in C(enable_plugins).
author: The gpufleet maintainers
"""

EXAMPLES = r"""
# In ansible.cfg:
# [inventory]
# enable_plugins = host_list, script, auto, yaml, gpufleet.stack.ini, toml
"""

from ansible.plugins.inventory import ini


class InventoryModule(ini.InventoryModule):
    NAME = "gpufleet.stack.ini"

    def _parse(self, lines: list[str]) -> None:
        super()._parse([line.removeprefix("\ufeff") for line in lines])  # type: ignore[no-untyped-call]
