"""Documentation only: the action of this name does the work, on the controller."""

DOCUMENTATION = r"""
module: plan
short_description: Validate, lock and judge the whole inventory
description:
  - Reads every host's declaration, settles each V(auto), writes the locks, and judges what they hold.
  - Fails for a bad declaration or a stack that cannot work. Run it once, with C(any_errors_fatal).
  - Hosts outside the run count with the hardware that they were last seen with, so C(--limit) changes no result.
author: The gpufleet maintainers
options:
  offline:
    description: Solve nothing and write nothing. Judge the locks as they are, and otherwise the declaration.
    type: bool
    default: false
  locking:
    description: The run is only for the locks. Write them even where they are frozen.
    type: bool
    default: false
  update:
    description:
      Locks to solve afresh, by name or kind (V(envs), V(cuda), V(builds), V(images), V(tools), V(driver)).
      V(*) means all. V(grants) makes the declared access count as newer than what the hosts have received.
      V(site:ID) takes over the grants of another inventory.
      V(host:NAME) accepts that this host has fewer GPUs than the lock file records.
    type: list
    elements: str
    default: []
  upgrade:
    description: Plan for the declared driver in place of the installed one, and let the role C(driver) replace it.
    type: bool
    default: false
  rollback:
    description: What M(gpufleet.stack.generations) found on each host. Returns those locks to an earlier generation.
    type: list
    elements: dict
    default: []
  standalone:
    description: The plan is for a role that is used alone, so no access is revoked for being undeclared.
    type: bool
    default: false
  report:
    description: Also return mistakes and findings as data.
    type: bool
    default: false
attributes:
  check_mode:
    description: Solves in memory and writes no lock.
    support: full
"""

EXAMPLES = r"""
- name: Plan the fleet
  gpufleet.stack.plan:
  run_once: true
  any_errors_fatal: true
"""

RETURN = r"""
changes:
  description: The lock files that were written, or would be in check mode.
  returned: success
  type: list
  elements: str
reports:
  description: The C(verdict), C(findings) and C(resolved) versions for each set of C(hosts) that are alike.
  returned: with O(report)
  type: list
  elements: dict
mistakes:
  description: The C(variable), C(message), C(group), C(file) and C(line) of each mistake.
  returned: with O(report), for a bad declaration
  type: list
  elements: dict
"""
