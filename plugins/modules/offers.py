#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: offers
short_description: Ask a host's package sources which drivers they have
description:
  - Runs before the plan. It asks only where a driver has to be chosen, or the container toolkit is missing.
  - Package lists go to a temporary folder, so it changes nothing. A source that cannot be read is left to the plan.
author: The gpufleet maintainers
extends_documentation_fragment: [gpufleet.stack.read_only]
options:
  update:
    description: As for M(gpufleet.stack.plan).
    type: list
    elements: str
    default: []
"""

EXAMPLES = r"""
- name: Ask the package sources
  gpufleet.stack.offers:
  become: true
"""

RETURN = r"""
asked:
  description: The sources that were asked.
  returned: always
  type: list
  elements: str
"""

from ..module_utils._core.argument_spec import build_option_spec
from ..module_utils._core.module_runner import create_module
from ..module_utils._resources.packages.repository_query import RepositoryQuery, query_repositories
from ..module_utils._utils.serialization import deserialize, serialize

if __name__ == "__main__":
    module, host = create_module("enquiry", build_option_spec(RepositoryQuery))
    module.exit_json(
        changed=False,
        answer=serialize(query_repositories(host, deserialize(RepositoryQuery, module.params["enquiry"]))),
    )
