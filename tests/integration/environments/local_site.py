"""These helpers call the planner and the host code directly, with the real solvers and installers."""

import json
import os
import sys
from datetime import date

from ansible_collections.gpufleet.stack.plugins.module_utils._core.host_context import HostContext
from ansible_collections.gpufleet.stack.plugins.module_utils._facts import host_facts
from ansible_collections.gpufleet.stack.plugins.plugin_utils._lock import LockStore
from ansible_collections.gpufleet.stack.plugins.plugin_utils._planner import plan_fleet
from ansible_collections.gpufleet.stack.plugins.plugin_utils._planner.declaration_reader import read_declaration

ARCH = os.uname().machine
PYTHON_VERSION = "{}.{}".format(*sys.version_info)


class LocalSite:
    """A LocalSite plans and applies changes on the local machine in user scope, without Ansible."""

    def __init__(self, directory, prefix):
        self.directory, self.prefix, self.notices, self.changes = directory, prefix, [], []

    def plan_host(self, update=(), **variables):
        """Return the host plan for `variables` and save the lock files. `update` names the locks to solve again."""
        variables = {"scope": "user", "prefix": str(self.prefix), **variables}
        declaration = read_declaration(
            {f"gpufleet_{name}": value for name, value in variables.items()}, str(self.directory)
        )
        locks = LockStore(self.directory / "locks", update=update)
        plan = plan_fleet({"here": declaration}, {"here": host_facts.gather_host_facts()}, locks, date.today())["here"]
        locks.save_files({})
        return plan

    def apply_changes(self, **variables):
        """Apply the plan for `variables` and return the summaries of the changes to environments."""
        plan = self.plan_host(**variables)
        assert plan.execution_plan, plan.findings
        host = HostContext(plan.execution_plan.settings)
        self.notices = host.notices
        resources = (resource for role_plan in plan.execution_plan.role_plans for resource in role_plan.resources)
        self.changes = [
            change for resource in resources for change in resource.resource_type.plan_changes(host, resource.spec)
        ]
        with host.lock_prefix():
            for change in self.changes:
                change.apply()
        return [change.summary for change in self.changes if " env " in change.summary]

    def read_solution(self, name="a"):
        """Return the first solution in the lock file of the environment `name`."""
        return json.loads((self.directory / f"locks/envs-{name}.json.txt").read_text())["solutions"][0]

    def get_active_generation(self, name="a"):
        """Return the path of the generation that the environment `name` links to."""
        return (self.prefix / ARCH / "envs" / name).resolve()


def get_package_version(run_with_modules, prefix, module="labkit"):
    """Return the `version` of `module` in the environment "a"."""
    return run_with_modules(prefix, f"module load a; python -c 'import {module}; print({module}.version)'").strip()
