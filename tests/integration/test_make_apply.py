"""These tests run the README's first command on a fresh clone, as an unprivileged account with an empty home."""

import os
import pwd
import re
import shutil
import subprocess
import sys


def test_make_apply_installs_working_stack_and_no_other_files(
    repository_clone, shared_directory, install_python, run_command, run_with_modules
):
    home, checkout = shared_directory / "fresh/home", shared_directory / "fresh/gpufleet"
    shutil.copytree(repository_clone, checkout, symlinks=True)
    home.mkdir()
    account_options = {}
    if os.geteuid() == 0:
        nobody = pwd.getpwnam("nobody")
        account_options = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        subprocess.run(["chown", "-R", "nobody", home.parent], check=True)
    network_variables = {name: value for name, value in os.environ.items() if re.search(r"(?i)proxy|cert|index", name)}
    environment = network_variables | {
        "HOME": str(home),
        "PATH": f"{install_python('3.15').parent}:/usr/bin:/bin",
        "LC_ALL": "C",
    }

    output = run_command("make", "apply", cwd=checkout, env=environment, **account_options)

    assert not re.search(r"(?i)warning|deprecat", output), output
    assert f"source {home}/gpufleet/init.sh" in output
    assert "module load numeric" in output
    assert {path.name for path in home.iterdir()} == {"gpufleet", ".cache"}
    script = f"module load cuda numeric; nvcc {checkout}/tests/data/cudnn_version.cu -lcudnn; ./a.out"
    program_output = run_with_modules(
        home / "gpufleet", f"{script}; python -c 'import sklearn'", cwd=home, **account_options
    )
    assert re.fullmatch(r"CUDA 1\d{4} cuDNN 9\d{4}\n", program_output)
    assert "changed=0" in run_command("make", "apply", cwd=checkout, env=environment, **account_options)
    shutil.rmtree(home.parent)


def test_make_rejects_old_python(repository_clone, install_python, run_command, tmp_path):
    output = run_command(
        "make",
        "apply",
        f"PYTHON={install_python('3.9')}",
        f"VENV={tmp_path}/venv",
        cwd=repository_clone,
        expected_status=2,
    )
    assert "needs Python 3.15 or later" in output
    assert not (tmp_path / "venv").exists()


def test_make_rebuilds_virtual_environment_of_old_python(repository_clone, install_python, run_command, tmp_path):
    venv = tmp_path / "venv"
    run_command(install_python("3.9"), "-m", "venv", "--without-pip", venv)
    for name in ("bin/uv", ".ready", ".dev"):
        (venv / name).touch()
    environment = os.environ | {"PATH": f"{os.path.dirname(sys.executable)}:/usr/bin:/bin"}
    run_command("make", f"VENV={venv}", f"{venv}/.ready", cwd=repository_clone, env=environment)
    assert "--inventory" in run_command(venv / "bin/ansible-playbook", "--help")
    assert not (venv / ".dev").exists()
    run_command("make", "--question", f"VENV={venv}", f"{venv}/.ready", cwd=repository_clone, env=environment)
