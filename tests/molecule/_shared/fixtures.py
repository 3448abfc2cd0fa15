"""These fixtures are available in every scenario."""

import os
import subprocess
from collections.abc import Callable
from pathlib import Path

import pytest
import yaml

from tests.harness import Lab
from tests.molecule._shared import runs
from tests.molecule._shared.fleet import ScenarioFleet


@pytest.fixture(scope="session")
def lab() -> Lab:
    return runs.get_scenario_lab()


@pytest.fixture(scope="session")
def fleet(lab: Lab) -> ScenarioFleet:
    """Return the scenario's fleet. Changes to its `extra_vars` persist into later tests."""
    return ScenarioFleet(lab)


@pytest.fixture
def hostname(host) -> str:
    """Return the inventory name of the host under test."""
    return host.backend.get_hostname()


@pytest.fixture
def run_as_user(lab: Lab, hostname: str) -> Callable[..., subprocess.CompletedProcess[str]]:
    """Return a function that runs `script` as `user` on the host under test, in a new SSH login shell.

    A non-zero exit status fails the test, unless `check` is false.
    """

    def run_script(
        user: str, script: str, *, check: bool = True, timeout: float = 600
    ) -> subprocess.CompletedProcess[str]:
        process = lab.run_script(hostname, script, user, timeout)
        if check and process.returncode:
            pytest.fail(
                f"{user}@{hostname}: `{script}` exited with status {process.returncode}:\n"
                f"{process.stdout}{process.stderr}"
            )
        return process

    return run_script


@pytest.fixture(scope="session")
def run_site() -> Callable[..., subprocess.CompletedProcess[str]]:
    """Return a function that runs the scenario's playbook with `options` and returns the process, even if it failed."""
    scenario = yaml.safe_load(Path(os.environ["MOLECULE_FILE"]).read_text())
    playbook = Path(os.environ["MOLECULE_SCENARIO_DIRECTORY"], scenario["ansible"]["playbooks"]["converge"]).resolve()

    def run_playbook(*options: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            ["ansible-playbook", "--inventory", runs.get_ephemeral_directory() / "inventory", *options, playbook],
            env=os.environ | {"GPUFLEET_TEST_STEP": "rerun", "ANSIBLE_FORCE_COLOR": "0", "ANSIBLE_NOCOLOR": "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )

    return run_playbook


@pytest.fixture(scope="session")
def rerun_site(run_site) -> Callable[..., runs.PlaybookRun]:
    """Return a function that runs the scenario's playbook with `options`, asserts success, and returns its record."""

    def run_playbook(*options: str) -> runs.PlaybookRun:
        previous_run_count = len(runs.load_runs())
        process = run_site(*options)
        if process.returncode:
            pytest.fail(f"The playbook exited with status {process.returncode}:\n{process.stdout}")
        return runs.load_runs()[previous_run_count]

    return run_playbook
