"""Tests that the programs installed on hosts are self-contained."""

import subprocess
import sys

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._commands import rootless_daemon, workspace, x11_relay
from ansible_collections.gpufleet.stack.plugins.plugin_utils._feature_api.host_programs import plan_program_files


@pytest.mark.parametrize("module", [x11_relay, workspace, rootless_daemon])
def test_plan_program_files_includes_all_imported_modules(module, tmp_path):
    *library_files, _ = plan_program_files("/bin/program", module, sys.executable, tmp_path)
    for file in library_files:
        (path := tmp_path / file.path).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(file.content)
    script = f"from gpufleet.{module.__name__.partition('.module_utils.')[2]} import main"
    subprocess.run([sys.executable, "-S", "-c", script], cwd=tmp_path / "program", check=True)
