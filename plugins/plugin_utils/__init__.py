"""Controller code. Importing it checks for the Python dependencies, which ansible-galaxy does not install."""

import sys
from importlib.util import find_spec
from pathlib import Path

if missing_packages := [name for name in ("packaging", "pydantic", "rattler", "uv") if not find_spec(name)]:
    from ansible.errors import AnsibleError

    raise AnsibleError(
        f"gpufleet needs {', '.join(missing_packages)} on the controller. "
        f"Run: {sys.executable} -m pip install -r {Path(__file__).parents[2] / 'requirements.txt'}"
    )
