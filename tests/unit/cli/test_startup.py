"""Tests of the imports that determine the start-up time of the command line."""

import subprocess
import sys

SCRIPT = """
import sys
import gpufleet.cli

assert gpufleet.check(gpus="H100").verdict != "fails"
print(*sys.modules)
"""


def test_check_imports_no_dependency_of_other_commands():
    imported_modules = set(subprocess.check_output([sys.executable, "-c", SCRIPT], text=True).split())
    assert "gpufleet._check" in imported_modules
    assert not imported_modules & {"ansible", "ansible_runner", "jinja2", "pydantic", "rattler", "rich"}
