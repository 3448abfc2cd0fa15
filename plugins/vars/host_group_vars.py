"""Ansible's reader of group_vars and host_vars, with the file and line in its errors."""

DOCUMENTATION = r"""
name: host_group_vars
short_description: Read group_vars and host_vars, and locate syntax errors
description:
  - Calls P(ansible.builtin.host_group_vars#vars), which drops the file and line from its errors, and restores them.
  - The command line and the Python API use it in that plugin's place.
  - For C(ansible-playbook), name it in C(vars_plugins_enabled).
author: The gpufleet maintainers
options:
  stage:
    ini: [{key: stage, section: vars_host_group_vars}]
    env: [{name: ANSIBLE_VARS_PLUGIN_STAGE}]
extends_documentation_fragment: [vars_plugin_staging]
"""

EXAMPLES = r"""
# In ansible.cfg:
# [defaults]
# vars_plugins_enabled = gpufleet.stack.host_group_vars
"""

from typing import Any

from ansible.errors import AnsibleError, AnsibleParserError
from ansible.plugins.vars import BaseVarsPlugin, host_group_vars

from ..module_utils._utils.redaction import redact_text


class VarsModule(BaseVarsPlugin):
    """No subclass of the builtin: Ansible warns about its REQUIRES_ENABLED attribute in a collection."""

    is_stateless = True

    def get_vars(self, loader: Any, path: str, entities: Any) -> Any:
        try:
            return host_group_vars.VarsModule().get_vars(loader, path, entities)
        except AnsibleParserError as error:
            cause = error.__context__
            if not (isinstance(cause, AnsibleError) and getattr(cause.obj, "path", None)):
                raise
            # No `obj`: Ansible would quote the surrounding lines, which may hold a key.
            raise AnsibleParserError(f"{cause.obj}: {redact_text(cause.message)}") from None
