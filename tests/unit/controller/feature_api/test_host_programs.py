"""Tests of the files that install a Python program on a host."""

import subprocess
import sys
from pathlib import Path, PurePosixPath

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._commands import (
    dataset_access,
    ngc_login,
    rootless_daemon,
    workspace,
    x11_relay,
)
from ansible_collections.gpufleet.stack.plugins.plugin_utils._feature_api.host_programs import (
    get_sibling_path,
    plan_program_files,
)


def install_program(module, directory):
    """Write the files of the program `module` below `directory`, and return the path of its launcher."""
    launcher_path = directory / "bin/program"
    for file in plan_program_files(str(launcher_path), module, sys.executable, PurePosixPath(directory / "lib")):
        (path := Path(file.path)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(file.content)
        path.chmod(file.mode)
    return launcher_path


@pytest.mark.parametrize("module", [dataset_access, ngc_login, rootless_daemon, workspace, x11_relay])
def test_plan_program_files_includes_all_imports(module, tmp_path):
    install_program(module, tmp_path)
    name = module.__name__.rpartition(".")[2]
    script = f"import gpufleet._commands.{name} as module; print(module.__file__)"
    library = tmp_path / "lib/program"
    # -S omits site-packages, so only the copy and the standard library are importable.
    output = subprocess.check_output([sys.executable, "-SBc", script], cwd=library, text=True)
    assert output == f"{library}/gpufleet/_commands/{name}.py\n"


def test_plan_program_files_launcher_calls_main(tmp_path):
    output = subprocess.check_output([install_program(workspace, tmp_path), "--help"], text=True)
    assert "--template" in output


def test_plan_program_files_marks_each_file_and_lists_launcher_last():
    *sources, launcher = plan_program_files("/usr/local/bin/program", workspace, "/usr/bin/python3")
    assert (launcher.path, launcher.mode) == ("/usr/local/bin/program", 0o755)
    assert launcher.content.startswith("#!/usr/bin/python3 -IB\n# Written by gpufleet.\n")
    assert all(file.path.startswith("/usr/local/lib/gpufleet/program/gpufleet/") for file in sources)
    assert all(file.content.startswith("# Written by gpufleet.\n") for file in sources)
    assert not any(file.path.endswith("/ngc_login.py") for file in sources)


def test_get_sibling_path_returns_path_beside_module_copy():
    files = plan_program_files("/usr/local/bin/program", ngc_login, "/usr/bin/python3")
    expected_path = "/usr/local/lib/gpufleet/program/gpufleet/_commands/settings.json"
    assert get_sibling_path(ngc_login, files, "settings.json") == expected_path
