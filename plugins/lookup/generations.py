"""Returns the parts of the plan that rollback, prune and removals need."""

DOCUMENTATION = r"""
name: generations
short_description: Read which generations the current host's plan names
description:
  - Needs the role C(gpufleet.stack.preflight) to have run. A host that only reads a shared prefix has none there.
author: The gpufleet maintainers
options:
  _terms:
    description:
      - V(prefixes), for each prefix that the host writes, with its C(site), C(planned) paths and C(usage).
      - V(removals_pending), for whether any host of the run has files of an absent toolkit or image.
      - V(removals:toolkits) or V(removals:images), for the arguments of M(gpufleet.stack.removals), if there is work.
      - V(env:NAME), for that environment's C(planned) generations, and just its C(prefixes) and C(files).
    type: list
    elements: str
    required: true
"""

EXAMPLES = r"""
- name: Show where an environment is to be
  ansible.builtin.debug:
    msg: "{{ lookup('gpufleet.stack.generations', 'env:vision').planned }}"
"""

RETURN = r"""
_raw:
  description: One value for each term.
  type: list
  elements: raw
"""

import json
import re
from typing import Any

from ansible.errors import AnsibleError
from ansible.plugins.lookup import LookupBase

from ..plugin_utils._ansible import usage_reports
from ..plugin_utils._ansible.topics import HOST_PLAN, StoredHostPlan


class LookupModule(LookupBase):
    def run(self, terms: list[str], variables: Any = None, **kwargs: Any) -> list[Any]:
        return [_evaluate_term(term, variables["inventory_hostname"]) for term in terms]


def _evaluate_term(term: str, host_name: str) -> Any:
    if term == "removals_pending":
        return usage_reports.has_pending_removals()
    if term.startswith("removals:"):
        return _get_removal_arguments(host_name, term.removeprefix("removals:"))
    plan = HOST_PLAN.require_value(host_name)
    if plan.error_message:
        raise AnsibleError(plan.error_message)
    return _list_prefixes(plan) if term == "prefixes" else _get_environment(plan, term.removeprefix("env:"))


def _get_removal_arguments(host_name: str, kind: str) -> dict[str, Any]:
    arguments = usage_reports.load_removal_arguments(kind, host_name)
    if not (arguments and arguments["removals"][kind]):
        return {}
    return arguments | {"removals": {name: arguments["removals"][name] for name in (kind, "planned", "usage")}}


def _list_prefixes(plan: StoredHostPlan) -> list[dict[str, Any]]:
    """Return the options of the module `prune` for each prefix that `plan` installs into."""
    installing_plans = (
        role_plan for role_plan in plan.role_plans if "prefixes" in role_plan.specs or role_plan.name == "modules"
    )
    settings_by_prefix = {settings["prefix"]: settings for settings in map(plan.get_settings, installing_plans)}
    specs_text = json.dumps([role_plan.specs for role_plan in plan.role_plans])
    planned_paths = sorted(set(re.findall(r"/[\w.+@/-]+/(?:generations|images)/[\w.+/-]+", specs_text)))
    return [
        {"site": settings, "planned": planned_paths, "usage": usage_reports.load_usage("prune", plan, prefix)}
        for prefix, settings in settings_by_prefix.items()
    ]


def _get_environment(plan: StoredHostPlan, name: str) -> dict[str, Any]:
    """Return the generations of the environment `name`, the tools that install it, and the files that name it."""
    specs = role_plan.specs if (role_plan := plan.find_role_plan("envs")) else {}
    prefixes, files = specs.get("prefixes", ()), specs.get("files", ())
    generations = [prefix for prefix in prefixes if prefix["name"] == f"env {name}"]
    planned_paths, generations_text = [prefix["path"] for prefix in generations], json.dumps(generations)
    return {
        "planned": planned_paths,
        "prefixes": [prefix for prefix in prefixes if prefix["path"] in generations_text],
        "files": [file for file in files if any(path in json.dumps(file) for path in planned_paths)],
    }
