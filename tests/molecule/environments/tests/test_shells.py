"""These tests use environments in nested shells and in tcsh."""

import shlex

VALUE_WITH_METACHARACTERS = """it's "a" `id` $HOME \\ b!"""


def test_loaded_environment_wins_in_nested_login_shell_after_conda_init(run_as_user):
    script = """
        export HOME=$(mktemp -d); cp /etc/skel/.profile /etc/skel/.bashrc $HOME
        module load anaconda3; conda init bash >&2
        module load course
        command -v python
        bash -lic 'command -v python'
    """
    outer_python, nested_python = run_as_user("user1", script).stdout.splitlines()
    assert "/envs/course-" in outer_python
    assert nested_python == outer_python


def test_conda_activate_keeps_variable_values_as_text(fleet, run_as_user):
    proxy = fleet.lab.variables["lab_proxy"]
    fleet.run_as_root("login1", f"export http_proxy={proxy}; apt-get -qq update; apt-get -qq install tcsh")
    fleet.extra_vars["gpufleet_envs__text"] = {"name": "course", "variables": {"TEXT": VALUE_WITH_METACHARACTERS}}
    assert fleet.apply().ok
    commands = shlex.quote("module load anaconda3\nconda activate course\nprintenv TEXT")
    for shell in ("bash", "tcsh"):
        output = run_as_user("user1", f"echo {commands} | env -i HOME=$HOME PATH=/usr/bin:/bin {shell} -l").stdout
        assert VALUE_WITH_METACHARACTERS in output.splitlines(), shell
