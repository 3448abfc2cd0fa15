"""This module provides the site of the fault injection tests, and the invariants that must hold after every fault."""

import json
import os
import subprocess
from dataclasses import dataclass, field

from tests.molecule._shared import runs
from tests.molecule._shared.fleet import ScenarioFleet

HOST = "server1"
USER_FILE_PATH = "Projects/thesis.txt"
_PLAIN_OUTPUT_ENVIRONMENT = {"ANSIBLE_NOCOLOR": "1", "ANSIBLE_FORCE_COLOR": "0", "PYTHONUNBUFFERED": "1"}


@dataclass
class FaultInjectionSite:
    """A FaultInjectionSite tracks what user1 must still be able to do after a failed run."""

    fleet: ScenarioFleet
    # These commands have succeeded for user1, and must succeed after every later fault.
    smoke_test_commands: list[str] = field(default_factory=lambda: ["module load work && python -c 'import tabulate'"])
    kill_count: int = 0

    def start_playbook(self) -> subprocess.Popen[str]:
        """Start the site playbook in a new process group and return the process."""
        variables_path = runs.get_ephemeral_directory() / "storm.json"
        variables_path.write_text(json.dumps(self.fleet.extra_vars))
        inventory = runs.get_ephemeral_directory() / "inventory"
        return subprocess.Popen(
            ["ansible-playbook", "-i", inventory, "-e", f"@{variables_path}", "gpufleet.stack.site"],
            env=os.environ | _PLAIN_OUTPUT_ENVIRONMENT | {"GPUFLEET_TEST_STEP": "storm"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def run_as_user(self, script: str) -> str:
        """Run `script` as user1, assert success, and return its stdout."""
        process = self.fleet.lab.run_script(HOST, script, "user1")
        assert process.returncode == 0, f"{script}\n{process.stdout}{process.stderr}"
        return process.stdout

    def run_as_root(self, script: str) -> str:
        """Run `script` as root, assert success, and return its stripped stdout."""
        return self.fleet.run_as_root(HOST, script)

    def assert_user_state_intact(self) -> None:
        """Assert that user1's file is unchanged and that every smoke test command succeeds."""
        assert self.run_as_user(f"cat {USER_FILE_PATH}") == "years of work\n"
        self.run_as_user(" && ".join(f"({command} >/dev/null)" for command in self.smoke_test_commands))

    def assert_apply_fails(self, *expected_messages: str) -> None:
        """Assert that a run fails with one of `expected_messages`, without a traceback and without harm to user1."""
        result = self.fleet.apply()
        output = " ".join([*result.errors, *(host.error or "" for host in result.hosts.values())])
        assert not result.ok
        assert any(message.lower() in output.lower() for message in expected_messages), output
        assert "Traceback" not in output
        self.assert_user_state_intact()

    def assert_convergence(self, *smoke_test_commands: str) -> tuple[str, ...]:
        """Assert that a run succeeds and leaves no pending change, and return its changes.

        `smoke_test_commands` are added to the commands that must succeed from now on.
        """
        result = self.fleet.apply()
        assert result.ok, (result.errors, result.hosts[HOST].error)
        assert self.fleet.plan().hosts[HOST].changes == ()
        self.smoke_test_commands += [
            command for command in smoke_test_commands if command not in self.smoke_test_commands
        ]
        self.assert_user_state_intact()
        return result.hosts[HOST].changes
