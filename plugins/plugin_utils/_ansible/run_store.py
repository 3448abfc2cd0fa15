"""The typed values that the tasks of one run pass to each other.

They are files in the run's temporary directory, which Ansible removes. As facts they would show under -v, stay in
the fact cache, and be copied into every later task.
"""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

from ansible.errors import AnsibleError

from ...module_utils._utils import filesystem
from ...module_utils._utils.serialization import deserialize, serialize_fields
from . import private_api

ALL_HOSTS = ""  # in place of a host name


@dataclass(frozen=True)
class Topic[Value]:
    """A kind of value, of which each host has at most one."""

    name: str
    value_type: type[Value]

    def save_value(self, host_name: str, value: Value | None) -> None:
        """Store `value` for `host_name`. None clears it."""
        filesystem.write_file(self._get_path(host_name), json.dumps(value, default=serialize_fields), 0o600)

    def load_value(self, host_name: str) -> Value | None:
        """Return the value that an earlier task stored for `host_name`, if any."""
        value = json.loads(filesystem.read_regular_file(self._get_path(host_name)) or "null")
        return None if value is None else deserialize(self.value_type, value)

    def require_value(self, host_name: str) -> Value:
        """Return the value for `host_name`, and fail the task if there is none."""
        if (value := self.load_value(host_name)) is None:
            raise AnsibleError(f"{host_name} has no {self.name}. Run the role gpufleet.stack.preflight first.")
        return value

    def _get_path(self, host_name: str) -> Path:
        run_directory = private_api.get_run_directory()
        return Path(run_directory, f"gpufleet-{self.name}", hashlib.sha256(host_name.encode()).hexdigest())
