"""These tests cover source builds without root. Each test depends on the state that the previous test leaves."""

import os
import shlex
import threading
import time

import pytest

import gpufleet
from tests.molecule._shared import projects

MARKUPSAFE = {"name": "markupsafe", "version": "3.0.2"}


@pytest.fixture(scope="module")
def declare_build(fleet, tmp_path_factory):
    """Return a function that adds a second build, with `overrides`, to the environment.

    It depends on the first build.
    """
    archive = projects.build_project_archive("flavour", tmp_path_factory.mktemp("source"))
    patch = f"{os.environ['MOLECULE_SCENARIO_DIRECTORY']}/marked.patch"

    def set_build_variables(**overrides):
        build = {"name": "flavour", "archive": archive, "needs": ["markupsafe"], "targets": ["old"]}
        fleet.extra_vars = {
            "gpufleet_targets": [{"name": "old", "cpu": "sandybridge"}],
            "gpufleet_builds": [MARKUPSAFE | {"patches": [patch]}, build | overrides],
            "gpufleet_envs": [{"name": "work", "python": "3.12", "pip": ["jinja2"], "builds": ["flavour"]}],
        }

    return set_build_variables


@pytest.fixture
def run_python(run_as_user):
    def run_code(code):
        return run_as_user(
            "admin", f". ~/gpufleet/init.sh; module load work; python -c {shlex.quote(code)}"
        ).stdout.strip()

    return run_code


def wait_until(condition):
    deadline = time.monotonic() + 600
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.5)


def test_environment_contains_patched_compiled_wheel(run_python):
    assert run_python("import jinja2, markupsafe._speedups, markupsafe.patched as p; print(p.MARK)") == "patched"


def test_build_leaves_only_its_log(run_as_user):
    assert run_as_user("admin", "ls ~/gpufleet/state/builds/*/markupsafe").stdout.split() == ["log"]
    assert not run_as_user("admin", "ls -d ~/gpufleet/cache/gpufleet-build-* ~/.cache/pip", check=False).stdout


def test_build_failure_reports_log_tail_and_keeps_environment(fleet, declare_build, run_python):
    declare_build(environment={"CFLAGS": "-include absent.h"})
    error = fleet.apply().hosts["login1"].error
    assert "absent.h: No such file" in error
    assert "/flavour/log" in error
    assert run_python("import markupsafe.patched as p; print(p.MARK)") == "patched"


def test_build_survives_ssh_disconnect_and_next_run_reattaches(fleet, declare_build, run_as_user, run_python):
    create_module_command = "mkdir -p ~/site/greeter; printf '#%%Module\nsetenv GREETING hello\n' > ~/site/greeter/1"
    run_as_user("admin", f"{create_module_command}; echo 'export MODULEPATH=~/site' >> ~/.profile")
    setup_lines = [
        "module use ~/site",
        "printf %s ${GPUFLEET_JOBS:+built} >> ~/started",
        "until [ -e ~/go ]; do sleep 0.2; done",
    ]
    declare_build(setup=setup_lines, modules=["greeter/1"], memory="2G")
    results = []
    apply_thread = threading.Thread(target=lambda: results.append(fleet.apply()))
    apply_thread.start()
    wait_until(lambda: run_as_user("admin", "test -e ~/started", check=False).returncode == 0)
    session_pids = "$(grep -ls '^sshd-session: admin' /proc/[0-9]*/cmdline | cut -d/ -f3)"
    fleet.run_as_root("login1", f"kill -9 {session_pids}")
    apply_thread.join()
    assert results[0].hosts["login1"].status != "ok"

    def release_build(event):
        if isinstance(event, gpufleet.Progress) and "rejoin" in event.text:
            run_as_user("admin", "touch ~/go")

    result = fleet.apply(on_event=release_build)
    assert result.ok, result.hosts["login1"].error
    assert "rejoin the build of the wheel flavour" in result.hosts["login1"].changes
    # the setup ran once with jobs; the import test has none
    assert run_as_user("admin", "cat ~/started").stdout == "built"
    assert run_python("import os, six; print(os.environ['GREETING'])") == "hello"


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="the target is an x86 CPU")
def test_build_compiles_for_target_cpu(run_python):
    assert run_python("import flavour; print(flavour.newest)") == "sse4.2"


def test_memory_jobs_and_wheel_mtime_trigger_no_rebuild(fleet, run_as_user):
    fleet.extra_vars["gpufleet_builds"][1] |= {"memory": "3G", "jobs": 1}
    run_as_user("admin", "touch -d yesterday ~/gpufleet/*/generations/builds/*/*.whl")
    result = fleet.apply()
    assert (result.ok, result.hosts["login1"].changes) == (True, ())
