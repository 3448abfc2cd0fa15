"""Queries a host's package repositories for what the plan needs, and stores the results."""

from dataclasses import dataclass
from datetime import date
from typing import Any

from ansible.errors import AnsibleError

from ..module_utils._core.host_context import HostSettings
from ..module_utils._facts.host_facts import HostFacts
from ..module_utils._resources.packages.repository_query import RepositoryQuery, RepositoryResult
from ..module_utils._utils.errors import HostError
from ..module_utils._utils.serialization import deserialize, serialize
from ..plugin_utils._ansible.action_base import GpufleetAction
from ..plugin_utils._ansible.topics import HOST_FACTS, REPOSITORY_RESULTS
from ..plugin_utils._config.base import VARIABLE_PREFIX
from ..plugin_utils._config.issues import DeclarationError
from ..plugin_utils._lock import LockError
from ..plugin_utils._planner import run_repository_queries


@dataclass(frozen=True)
class OffersOptions:
    update: tuple[str, ...] = ()
    """As for M(gpufleet.stack.plan)."""


class ActionModule(GpufleetAction):
    options_type = OffersOptions

    def run_action(self) -> dict[str, Any]:
        options = self.parse_options(OffersOptions)
        results = self._query_repositories(facts, options) if (facts := HOST_FACTS.load_value(self.host_name)) else {}
        REPOSITORY_RESULTS.save_value(self.host_name, results)
        return {"changed": False, "asked": list(results)}

    def _query_repositories(self, facts: HostFacts, options: OffersOptions) -> dict[str, RepositoryResult]:
        if not (facts.gpus or any(name.startswith(f"{VARIABLE_PREFIX}hardware") for name in self.task_variables)):
            return {}
        try:
            declaration = self.load_declaration()
        except AnsibleError, DeclarationError:
            return {}  # the plan reports it, once for all hosts
        try:
            locks = self.open_lock_store(declaration, options.update)
            return run_repository_queries(declaration, facts, locks, date.today(), self._run_query)
        except LockError, HostError:
            return {}  # likewise

    def _run_query(self, settings: HostSettings, query: RepositoryQuery) -> RepositoryResult:
        with self.open_controller_proxy(serialize(settings)) as online_settings:
            result = self.call_module("gpufleet.stack.offers", {"site": online_settings, "enquiry": serialize(query)})
        return (
            RepositoryResult(error_message=str(result["msg"]))
            if result.get("failed")
            else deserialize(RepositoryResult, result["answer"])
        )
