"""Runs the generated job scripts and `gpu-submit`, with fakes for Slurm's programs."""

from pathlib import PurePosixPath

import pytest

from ansible_collections.gpufleet.stack.plugins.plugin_utils._feature_api.templates import render_template
from ansible_collections.gpufleet.stack.plugins.plugin_utils._features.jobs.planner import render_job_script
from tests.unit.builders import build_declaration

# Reports the first line of the file `states`. The state `busy` simulates a timeout of slurmctld.
FAKE_SCONTROL = """
state=$(head -n 1 states)
[ "$state" != busy ] || { echo "Socket timed out" >&2; exit 1; }
printf '   JobState=%s Reason=None\\n   BatchHost=n1\\n   StdOut=log\\n' "$state"
"""
# Advances to the next state, and writes the job's last line of output just before the final state.
FAKE_SLEEP = """
[ "$(wc -l < states)" != 2 ] || echo last line >> log
sed -i 1d states
"""
UNFINISHED_STATES = (
    "PENDING CONFIGURING RUNNING SUSPENDED STOPPED RESIZING SIGNALING STAGE_OUT COMPLETING REQUEUED busy"
)


@pytest.mark.parametrize(("final_state", "expected_status"), [("COMPLETED", 0), ("TIMEOUT", 1)])
def test_gpu_submit_follows_job_until_final_state(install_script, run_command, tmp_path, final_state, expected_status):
    install_script("gpu-submit", render_template("jobs", "gpu-submit", jobs="jobs"))
    install_script("scontrol", FAKE_SCONTROL)
    install_script("sleep", FAKE_SLEEP)
    (tmp_path / "states").write_text("\n".join([*UNFINISHED_STATES.split(), final_state, ""]))
    (tmp_path / "log").write_text("first line\n")

    result = run_command("gpu-submit", "--follow", "7")

    assert result.stderr.endswith(f"Job 7 ended: {final_state}\n")
    assert (result.returncode, result.stdout) == (expected_status, "first line\nlast line\n")


@pytest.mark.parametrize(
    ("command", "expected_output"),
    [
        ("echo a", "a x y"),
        ("echo a && echo b", "a\nb x y"),
        ('echo "$1" b', "x y b"),
        ("echo a # note", "a"),
        ("for n in 1 2; do echo $n; done", "1\n2"),
        ("echo a\r\necho b\r\n", "a\nb"),
        ("N=1 printenv N; true", "1"),
        ("printenv TEXT; true", "`id` $(id) it's {home}/x"),
    ],
)
def test_job_script_runs_command_with_shell_semantics(run_command, tmp_path, command, expected_output):
    job = {"name": "j", "command": command, "launcher": "none", "environment": {"TEXT": "`id` $(id) it's $HOME/x"}}
    config = build_declaration(slurm={"managed": False}, jobs=job)
    (tmp_path / "job").write_text(render_job_script(config.jobs[0], config.slurm, PurePosixPath("/opt"), ""))

    result = run_command("bash", "job", "x y")

    assert (result.returncode, result.stdout.strip()) == (0, expected_output.format(home=tmp_path))
