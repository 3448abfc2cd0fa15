"""Runs a resource's module: adds the secrets and uploads that its spec refers to, and displays its progress."""

import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from ansible.errors import AnsibleActionFail, AnsibleError
from ansible.utils.display import Display

from ..module_utils._core.host_context import PROGRESS_FILE
from ..module_utils._core.uploads import Upload
from ..module_utils._resource_types import RESOURCE_TYPES
from ..module_utils._utils.serialization import deserialize, find_values
from ..plugin_utils._ansible import private_api, progress, watchdog
from ..plugin_utils._ansible.action_base import GpufleetAction
from ..plugin_utils._ansible.topics import CALLED_MODULES, HOST_DRIFT, INACTIVITY_TIMEOUT, HostDrift, hash_module_call

# It also removes the directories that killed runs left.
_CREATE_UPLOAD_DIRECTORY_COMMAND = (
    'find {parent} -maxdepth 1 -name "gpufleet-inbox.*" -user "$(id -u)" -mtime +0 -exec rm -rf {{}} + ;'
    "mktemp -d {parent}/gpufleet-inbox.XXXXXX"
)


class ActionModule(GpufleetAction):
    def run_action(self) -> dict[str, Any]:
        arguments = dict(self._task.args)
        resource_type = next((RESOURCE_TYPES[name] for name in arguments if name in RESOURCE_TYPES), None)
        if not resource_type:  # a query module
            return self._run_module(arguments, None, None)
        spec, drift = arguments[resource_type.name], HOST_DRIFT.load_value(self.host_name)
        if self.task_variables.get("_just_surveyed") and drift and _is_converged(drift, arguments.get("site"), spec):
            return {"changed": False, "changes": []}
        result = self._run_module(arguments, resource_type.spec_type, spec)
        self._record_call(resource_type.name)
        if self._task.check_mode and drift and not resource_type.applies_revocations:
            _remove_applied_revocations(result, set(drift.revocations))
        return result

    def _run_module(self, arguments: dict[str, Any], spec_type: Any, spec: Any) -> dict[str, Any]:
        """Call the task's module with `arguments`, and with the secrets and uploads that `spec` refers to."""
        module_name, settings = str(self._task.resolved_action), dict(arguments.get("site") or {})
        settings["keys"] = settings.get("keys") or self.get_secrets([(spec_type, spec)])
        progress_path = f"{settings.get('prefix')}/{PROGRESS_FILE}"
        with self._watch_progress(progress_path), self.open_controller_proxy(settings) as settings:
            result = self.call_module(module_name, arguments | {"site": settings})
            if not (requested_hashes := result.get("needs")):
                return result
            # A host can request only the uploads that the task names.
            uploads = (deserialize(Upload, value) for value in find_values(Upload, spec_type, spec))
            sources = {upload.sha256: upload.source for upload in uploads if upload.sha256 in requested_hashes}
            with self._upload_files(sources, settings.get("scratch")) as upload_directory:
                return self.call_module(module_name, arguments | {"site": settings | {"inbox": upload_directory}})

    def _record_call(self, module_name: str) -> None:
        role_name = str(self.task_variables.get("ansible_role_name", "")).rpartition(".")[2]
        previous_calls = CALLED_MODULES.load_value(self.host_name) or []
        CALLED_MODULES.save_value(self.host_name, [*previous_calls, f"{role_name}:{module_name}"])

    @contextmanager
    def _watch_progress(self, progress_path: str) -> Iterator[None]:
        """Display the text at `progress_path` during the block. Each read also shows that the host responds."""
        timeout_seconds = INACTIVITY_TIMEOUT.load_value(self.host_name) or None
        with watchdog.enforce_inactivity_timeout(timeout_seconds) as report_activity:

            def read_progress() -> str:
                if (text := self._get_command_output(f"cat {shlex.quote(progress_path)}")) is not None:
                    report_activity()
                return text or ""

            with progress.watch_progress(self.host_name, read_progress, Display().display):
                yield

    @contextmanager
    def _upload_files(self, sources: Mapping[str, str], scratch_directory: str | None) -> Iterator[str]:
        """Upload `sources`, which are paths by SHA-256, and yield their directory on the host."""
        upload_directory = self._create_upload_directory(scratch_directory)
        try:
            for sha256, source in sources.items():
                private_api.upload_file(self, source, f"{upload_directory}/{sha256}")
            yield upload_directory
        finally:
            self._get_command_output(f"rm -rf {shlex.quote(upload_directory)}")

    def _create_upload_directory(self, scratch_directory: str | None) -> str:
        """Create it in `scratch_directory` or /var/tmp. Ansible's own is in a home, which may have a quota."""
        parents = list(filter(None, (scratch_directory, "/var/tmp")))
        for parent in parents:
            output = self._get_command_output(_CREATE_UPLOAD_DIRECTORY_COMMAND.format(parent=shlex.quote(parent)))
            if upload_directory := (output or "").strip():
                return upload_directory
        raise AnsibleActionFail(
            f"Cannot create a directory for uploads in {' or '.join(parents)}. Set gpufleet_scratch to a writable one."
        )

    def _get_command_output(self, command: str) -> str | None:
        with suppress(AnsibleError):  # the module's own call reports a lost connection
            return private_api.run_remote_command(self, command)
        return None


def _is_converged(drift: HostDrift, settings: Any, spec: Any) -> bool:
    """Return whether `spec` is an empty list, or drift detection made this same comparison and found no change."""
    return spec == [] or hash_module_call(settings, spec) in drift.converged_calls


def _remove_applied_revocations(result: dict[str, Any], revocations: set[str]) -> None:
    """Remove from the check mode `result` the `revocations` that a real run has applied by now."""
    if changes := result.get("changes"):
        result["changes"] = [change for change in changes if change not in revocations]
        result["changed"] = bool(result["changes"])
