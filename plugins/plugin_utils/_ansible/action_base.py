"""The base class of gpufleet's action plugins."""

from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar, override

from ansible.errors import AnsibleActionFail
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator
from ansible.plugins.action import ActionBase
from ansible.utils.display import Display

from ...module_utils._core.argument_spec import build_argument_spec
from ...module_utils._resource_types import RESOURCE_TYPES
from ...module_utils._utils.redaction import has_secret, redact_text, redact_value
from ...module_utils._utils.serialization import Secret, SecretId, deserialize, find_values
from .._feature_registry import Declaration, get_secrets
from .._lock import LockStore, get_lock_directory
from .._planner.declaration_reader import read_declaration
from . import host_variables, private_api
lazy from . import proxy_tunnel  # few sites need an HTTP server loaded

_SIGKILL_EXIT_CODES = (-9, 128 + 9)
_VERBATIM_KEYS = ("holdings",)  # `gpufleet init --from` writes these values into a declaration


class GpufleetAction(ActionBase):
    """An action whose result is redacted, and that can call modules with secrets."""

    options_type: ClassVar[type | None] = None
    """A frozen dataclass of the task's options. `make reference` documents its fields in the module of that name."""
    task_variables: dict[str, Any]

    @abstractmethod
    def run_action(self) -> dict[str, Any]:
        """Run the task, and return its result."""

    @override
    def run(self, tmp: str | None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        self.task_variables = task_vars or {}
        return {
            key: value if key in _VERBATIM_KEYS else redact_value(value) for key, value in self.run_action().items()
        }

    @property
    def host_name(self) -> str:
        return str(self.task_variables["inventory_hostname"])

    def parse_options[Options](self, options_type: type[Options], *ignored_names: str) -> Options:
        """Validate the task's arguments, except `ignored_names`, and return them as an `options_type`."""
        arguments = {name: value for name, value in self._task.args.items() if name not in ignored_names}
        result = ArgumentSpecValidator(build_argument_spec(options_type)).validate(arguments)
        if result.error_messages:
            raise AnsibleActionFail(f"Invalid options for {self._task.action}: {'; '.join(result.error_messages)}")
        return deserialize(options_type, result.validated_parameters)

    def open_lock_store(self, declaration: Declaration, update: Collection[str] = ()) -> LockStore:
        """Return the locks of this host with `declaration`. `update` names those to treat as outdated."""
        directory = get_lock_directory(declaration, host_variables.get_base_directory(self.task_variables))
        inventory_files = host_variables.get_inventory_files(self.task_variables)
        return LockStore(directory, inventory_files=inventory_files, update=update)

    def load_declaration(self) -> Declaration:
        """Evaluate and validate this host's variables."""
        values = host_variables.evaluate_variables(self.task_variables, self._templar)
        return read_declaration(values, host_variables.get_base_directory(self.task_variables))

    def get_secrets(self, specs: Iterable[tuple[Any, Any]]) -> dict[str, str]:
        """Return the secrets that `specs`, pairs of a type and a serialized value, refer to.

        This is the only place where secrets leave the inventory for a host.
        """
        secret_ids = {secret_id for spec_type, spec in specs for secret_id in find_values(SecretId, spec_type, spec)}
        secrets = get_secrets(self.load_declaration()) if secret_ids else {}
        return {secret_id: secret for secret_id, secret in secrets.items() if secret_id in secret_ids}

    def call_module(self, module_name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """Run `module_name` with `arguments` on the host, display its notices, and return its result."""
        self._enable_pipelining(arguments)
        result: dict[str, Any] = self._execute_module(module_name, arguments, task_vars=self.task_variables)
        if result.get("failed") and result.get("rc") in _SIGKILL_EXIT_CODES:
            result["msg"] = (
                "The module was killed on the host, perhaps for lack of memory. The next run completes its work."
            )
        self.display_notices(result.get("notices", ()))
        return result

    def _enable_pipelining(self, arguments: Mapping[str, Any]) -> None:
        """Enable pipelining, without which Ansible writes `arguments` to a temporary file on the host."""
        if self._connection.has_option("pipelining"):
            self._connection.set_option("pipelining", True)
        if _contains_secrets(arguments) and not private_api.is_pipelining_enabled(self):
            raise AnsibleActionFail(
                "This task sends a secret to the host, and Ansible would write it to a file there because pipelining "
                "is unavailable. Use sudo instead of become_method su, unset ANSIBLE_KEEP_REMOTE_FILES, and remove -t "
                "from the SSH arguments."
            )

    @contextmanager
    def open_controller_proxy(self, settings: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """Yield the serialized `settings`, with a proxy through the controller if the host is to fetch that way."""
        network = settings.get("network") or {}
        if not network.get("through_controller"):
            yield settings
            return
        with proxy_tunnel.open_proxy_tunnel(self._connection, self.load_declaration()) as proxy_url:
            yield {**settings, "network": {**network, "proxy": proxy_url, "no_proxy": []}}

    def display_notices(self, notices: Iterable[str]) -> None:
        """Display each of `notices` as a warning about this host."""
        for notice in notices:
            Display().warning(f"{self.host_name}: {redact_text(notice)}")


def _contains_secrets(arguments: Mapping[str, Any]) -> bool:
    settings = arguments.get("site") or {}
    network = settings.get("network") or {}
    has_proxy_password = has_secret(network.get("proxy") or "") and not network.get("through_controller")
    secrets = (
        secret
        for name in arguments.keys() & RESOURCE_TYPES.keys()
        for secret in find_values(Secret, RESOURCE_TYPES[name].spec_type, arguments[name])
    )
    return bool(settings.get("keys") or has_proxy_password or any(secrets))
