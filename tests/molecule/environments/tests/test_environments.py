"""These tests use the declared environments and create personal ones, as an unprivileged user."""

import base64
import subprocess
import threading

import pytest

from tests.integration import packages

ARCH_PREFIX = "/opt/gpufleet/x86_64"
# libglib's activate.d sets the second variable
PRINT_VARIABLES_COMMAND = 'echo "$TERM_NAME ${GSETTINGS_SCHEMA_DIR##*/}"'


def test_user_creates_personal_conda_environment(run_as_user):
    script = """
        module load anaconda3/2024.10
        conda create --yes --quiet --prefix $HOME/conda-env/test-tf python=3.12 >&2
        source activate $HOME/conda-env/test-tf
        pip install --quiet tabulate
        python -c 'import tabulate; print(tabulate.__file__)'
        conda create --yes --quiet --name named >&2; conda activate named; echo $CONDA_PREFIX
    """
    assert run_as_user("user1", script).stdout.split() == [
        "/home/user1/conda-env/test-tf/lib/python3.12/site-packages/tabulate/__init__.py",
        "/home/user1/.conda/envs/named",
    ]


def test_guide_venv_installs_through_the_proxy_and_survives_update_and_prune(fleet, run_as_user):
    script = """
        set -e; module load course; python -m venv --system-site-packages ~/venvs/mine
        source ~/venvs/mine/bin/activate; pip install --quiet iniconfig
    """
    run_as_user("user1", script)
    generation = fleet.run_as_root("login1", f"readlink {ARCH_PREFIX}/envs/course")
    fleet.extra_vars["gpufleet_envs__update"] = {"name": "course", "pip": "idna"}
    assert fleet.apply().ok
    assert fleet.prune(days=0).hosts["login1"].notices == (
        f"{generation} is retired, and stays: it is in use by the venv '/home/user1/venvs/mine'.",
    )
    program = "import iniconfig, sys, tabulate; print(sys.base_prefix)"
    assert run_as_user("user1", f'source ~/venvs/mine/bin/activate; python -c "{program}"').stdout == f"{generation}\n"


def test_user_site_does_not_shadow_a_locked_package(run_as_user):
    script = f"""
        set -e; module load course
        env -u PYTHONNOUSERSITE pip install --quiet --user --ignore-installed tabulate==0.8.10
        python -c 'import tabulate as t; print(t.__file__)'
        env -u PYTHONNOUSERSITE {ARCH_PREFIX}/envs/course/bin/python -c 'import tabulate as t; print(t.__file__)'
    """
    assert [line.startswith(f"{ARCH_PREFIX}/generations/") for line in run_as_user("user1", script).stdout.split()] == [
        True,
        True,
    ]


def test_venv_imports_system_site_packages(fleet, run_as_user):
    fleet.run_as_root(
        "login1", "mkdir -p /usr/lib/python3/dist-packages; echo 'print(7)' >/usr/lib/python3/dist-packages/own.py"
    )
    for activation in ("module load system", f"source {ARCH_PREFIX}/envs/system/bin/activate"):
        assert run_as_user("user1", f"{activation}; python -c 'import six, own'").stdout == "7\n"


def test_jupyter_starts_kernel_without_login_shell(run_as_user):
    program = (
        "from jupyter_client.manager import start_new_kernel;"
        "manager, client = start_new_kernel(600, kernel_name='gpufleet-course');"
        "client.execute_interactive('import os, tabulate; print(os.environ[\\\"TERM_NAME\\\"])');"
        "manager.shutdown_kernel()"
    )
    command = f'env -i HOME=$HOME PATH=/usr/bin:/bin {ARCH_PREFIX}/envs/course/bin/python -c "{program}"'
    assert run_as_user("user1", command).stdout == "autumn\n"


def test_killed_update_keeps_active_generation_and_next_run_completes(fleet, run_as_user, tmp_path):
    packages.create_project_commit(
        tmp_path / "mine", "mine", "import os, time\nwhile os.path.exists('/run/hold'): time.sleep(0.1)"
    )
    archive = base64.b64encode(subprocess.check_output(["tar", "-czP", tmp_path / "mine"])).decode()
    fleet.run_as_root("login1", f"echo {archive} | base64 -d | tar -xzP; touch /run/hold; ! command -v git")
    active_generation = fleet.run_as_root("login1", f"readlink {ARCH_PREFIX}/envs/system")
    fleet.extra_vars["gpufleet_envs__more"] = {"name": "system", "pip": f"git+file://{tmp_path}/mine"}
    kill_script = """
        until found=$(grep -ls 'import min[e]' /proc/[0-9]*/cmdline); do sleep 0.2; done
        process=$(echo "$found" | head -1 | cut -d/ -f3)
        kill -9 $(awk '/^PPid/ {print $2}' /proc/$process/status) $process
    """
    kill_thread = threading.Thread(target=fleet.lab.run_script, args=("login1", kill_script))
    kill_thread.start()
    assert not fleet.apply().ok
    kill_thread.join()
    assert fleet.run_as_root("login1", f"rm /run/hold; readlink {ARCH_PREFIX}/envs/system") == active_generation
    run_as_user("user1", "module load system; python -c 'import six'")

    assert fleet.apply().hosts["login1"].changes[0] == "build env system: +mine 1.0"
    run_as_user("user1", "module load system; python -c 'import six, mine'")


@pytest.mark.parametrize("shell", ["bash", "zsh"])
@pytest.mark.parametrize("module_system", ["Lmod", "Modules"])
def test_both_module_systems_run_package_activation_scripts(fleet, run_as_user, module_system, shell):
    if module_system == "Modules" or shell == "zsh":
        proxy = fleet.lab.variables["lab_proxy"]
        package_names = "zsh environment-modules" if module_system == "Modules" else "zsh"
        fleet.run_as_root(
            "login1", f"export http_proxy={proxy}; apt-get -qq update; apt-get -qq install {package_names}"
        )
    banner_word = "based" if module_system == "Lmod" else "Release"
    script = f"""
        . /opt/gpufleet/init.sh; module --version 2>&1 | grep -q "^Modules {banner_word}"
        module load course; {PRINT_VARIABLES_COMMAND}; module unload course; {PRINT_VARIABLES_COMMAND}
        module load anaconda3; conda activate course; {PRINT_VARIABLES_COMMAND}
    """
    process = run_as_user("user1", f"env -i HOME=$HOME PATH=/usr/bin:/bin {shell} -e <<'END'\n{script}\nEND")
    assert process.stdout.splitlines() == ["autumn schemas", " ", "autumn schemas"]
