"""The harness runs Debian test hosts under systemd-nspawn, with a package proxy and a registry that replaces NGC.

with Lab.create_temporary("demo", [HostSpec("node1", "debian-13")]) as lab:
    assert lab.run_script("node1", "hostname").stdout == "node1\\n"
"""

from tests.harness.commands import HarnessError
from tests.harness.lab import Lab
from tests.harness.lab_state import clean_labs, remove_lab
from tests.harness.prerequisites import get_lab_skip_reason
from tests.harness.spec import HostSpec

__all__ = ["HarnessError", "HostSpec", "Lab", "clean_labs", "get_lab_skip_reason", "remove_lab"]
