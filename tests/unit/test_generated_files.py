"""The generated files match the registries, and Ansible can render the documentation."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.unit.builders import ROOT


def test_generated_files_are_current():
    assert subprocess.call([sys.executable, ROOT / "tools/generate_reference.py", "--check"]) == 0


@pytest.mark.parametrize(
    ("plugin_type", "pattern"),
    [
        ("role", "roles/*"),
        ("module", "plugins/modules/*.py"),
        ("lookup", "plugins/lookup/*.py"),
        ("inventory", "plugins/inventory/*.py"),
    ],
)
def test_ansible_doc_renders_every_plugin(plugin_type, pattern):
    names = [f"gpufleet.stack.{path.stem}" for path in ROOT.glob(pattern)]
    argv = [Path(sys.executable).with_name("ansible-doc"), "--type", plugin_type, *names]
    process = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True)
    assert len(re.findall(r"(?m)^> [A-Z]+:? ", process.stdout)) == len(names), process.stderr
