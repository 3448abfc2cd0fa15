"""Generates the tasks of site.yml that include the roles."""

import re
from pathlib import Path
from typing import Any

from ansible_collections.gpufleet.stack.plugins.plugin_utils._feature_api.feature import Feature
from ansible_collections.gpufleet.stack.plugins.plugin_utils._feature_registry import FEATURES

from .common import NOTICE, ROOT

_BEGIN = f"    # {NOTICE} The order is that of FEATURES.\n"
_END = "    # End of the generated tasks.\n"
_TASK = """\
    - name: {task_name}
      ansible.builtin.include_role:
        name: gpufleet.stack.{role_name}
        rolespec_validate: false
        apply: {{tags: [{tags}]}}
      when: "'{role_name}' in _work"
      tags: [{tags}]
"""


def generate_files() -> dict[Path, str]:
    path = ROOT / "playbooks/site.yml"
    tasks = "\n".join(_render_task(feature) for feature in FEATURES if feature.task_name)
    head, _, tail = re.split(rf"(?s)({re.escape(_BEGIN)}.*{re.escape(_END)})", path.read_text("utf-8"))
    return {path: f"{head}{_BEGIN}{tasks}{_END}{tail}"}


def _render_task(feature: Feature[Any]) -> str:
    tags = [feature.role_name, *feature.extra_tags]
    if feature.role_name == "modules":  # each role that fills the prefix needs the module command and the installers
        tags += (other.role_name for other in FEATURES if other.prefix_variables and other is not feature)
    return _TASK.format(task_name=feature.task_name, role_name=feature.role_name, tags=", ".join(tags))
