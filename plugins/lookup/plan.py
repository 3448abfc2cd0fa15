"""Returns the arguments that the plan holds for a role, and the state of the run."""

DOCUMENTATION = r"""
name: plan
short_description: Read the current host's plan
description:
  - Gives the roles what the role C(gpufleet.stack.preflight) planned for the current host in this run.
  - The plan is not a fact, so it is neither shown under C(-v) nor cached. It holds no secrets.
author: The gpufleet maintainers
options:
  _terms:
    description:
      - A role's name, for C(site), C(become), and the argument of each module that the role calls.
      - V(work), for the names of the roles that have something to change.
      - V(surveyed), for whether the host was compared with its plan.
      - V(unapplied), for each module that has pending changes and that its role has not called.
      - V(revocations), for whether drift detection found access to revoke on any host.
      - V(usage), for lines that say how to use the host. Of hosts that are equivalent, only the first gets them.
      - V(unprivileged), for whether the probe ran as another user than root. It needs no plan.
      - V(current), for whether the plan was made from the variables that the task sees.
    type: list
    elements: str
    required: true
"""

EXAMPLES = r"""
- name: Include a role only where it has work
  ansible.builtin.include_role:
    name: gpufleet.stack.envs
  when: "'envs' in lookup('gpufleet.stack.plan', 'work')"
"""

RETURN = r"""
_raw:
  description: One value for each term.
  type: list
  elements: raw
"""

from collections.abc import Mapping
from typing import Any, cast, get_origin

from ansible.errors import AnsibleError
from ansible.plugins.lookup import LookupBase
from ansible.template import Templar

from ..module_utils._resource_types import RESOURCE_TYPES
from ..plugin_utils._ansible import host_variables
from ..plugin_utils._ansible.run_store import ALL_HOSTS
from ..plugin_utils._ansible.topics import (
    CALLED_MODULES,
    GRANTS_PLAN,
    HAS_REVOCATIONS,
    HOST_DRIFT,
    HOST_FACTS,
    HOST_PLAN,
)
from ..plugin_utils._feature_registry import FEATURES_BY_ROLE

_PREFLIGHT_ROLE = "preflight"  # has no resources, but reads `become`


class LookupModule(LookupBase):
    def run(self, terms: list[str], variables: Any = None, **kwargs: Any) -> list[Any]:
        return [self._evaluate_term(term, variables) for term in terms]

    def _evaluate_term(self, term: str, variables: Any) -> Any:
        host_name = variables["inventory_hostname"]
        match term:
            case "work":
                return list(drift.pending_modules) if (drift := HOST_DRIFT.load_value(host_name)) else []
            case "surveyed":
                return HOST_DRIFT.load_value(host_name) is not None
            case "unapplied":
                return _list_unapplied_modules(host_name)
            case "revocations":
                return bool(HAS_REVOCATIONS.load_value(ALL_HOSTS))
            case "usage":
                return list(HOST_PLAN.require_value(host_name).usage_hints)
            case "unprivileged":
                return _is_unprivileged(host_name)
            case "current":
                plan = HOST_PLAN.load_value(host_name)
                return plan is not None and plan.fingerprint == self._get_fingerprint(variables)
            case _:
                return _get_grants_arguments(host_name) if term == "grants" else _get_role_arguments(host_name, term)

    def _get_fingerprint(self, variables: Any) -> str:
        try:
            return host_variables.compute_fingerprint(
                host_variables.evaluate_variables(variables, cast(Templar, self._templar))
            )
        except AnsibleError:
            return ""  # preflight runs again, and names the template that fails


def _is_unprivileged(host_name: str) -> bool:
    facts = HOST_FACTS.load_value(host_name)
    return facts is not None and not facts.is_root


def _list_unapplied_modules(host_name: str) -> list[str]:
    """Return `<role>:<module>` for each module that has pending changes on `host_name` and that no task has called."""
    pending_modules = drift.pending_modules if (drift := HOST_DRIFT.load_value(host_name)) else {}
    pending_modules.pop("grants", None)  # that role runs before the last drift detection
    pending_calls = {f"{role_name}:{name}" for role_name, names in pending_modules.items() for name in names}
    return sorted(pending_calls.difference(CALLED_MODULES.load_value(host_name) or ()))


def _get_role_arguments(host_name: str, name: str) -> dict[str, Any]:
    if (role_name := name.partition(".")[0]) not in (*FEATURES_BY_ROLE, _PREFLIGHT_ROLE):
        raise AnsibleError(f"Unknown role {role_name!r}: expected one of {', '.join(FEATURES_BY_ROLE)}.")
    plan = HOST_PLAN.require_value(host_name)
    if not (role_plan := plan.find_role_plan(name)):
        return _build_arguments({}, plan.settings, is_declared=False, become=plan.become)
    return _build_arguments(role_plan.specs, plan.get_settings(role_plan), is_declared=True, become=plan.become)


def _get_grants_arguments(host_name: str) -> dict[str, Any]:
    """Return the arguments of the role grants, which only revoke access after a failed plan or drift detection."""
    if not (role_plan := GRANTS_PLAN.load_value(host_name)):
        return _build_arguments({}, None, is_declared=False, become=False)
    drift = HOST_DRIFT.load_value(host_name)
    spec = role_plan.specs["grants"] | {"revocations_only": drift is None}
    is_declared = "grants" in drift.pending_modules if drift else bool(spec["accounts"] or spec["site_id"])
    become = _is_unprivileged(host_name)
    return _build_arguments({"grants": spec}, role_plan.settings, is_declared=is_declared, become=become)


def _build_arguments(specs: Mapping[str, Any], settings: Any, *, is_declared: bool, become: bool) -> dict[str, Any]:
    """Return `specs` with an empty list or None for each other resource type, so that a role can test any of them."""
    defaults: dict[str, Any] = {
        name: [] if get_origin(resource_type.spec_type) is tuple else None
        for name, resource_type in RESOURCE_TYPES.items()
    }
    return {**defaults, **specs, "site": settings, "declared": is_declared, "become": become}
