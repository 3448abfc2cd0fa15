"""Tests the Apptainer launcher against a fake Apptainer."""

import os

import pytest

from ansible_collections.gpufleet.stack.plugins.plugin_utils._feature_api.templates import render_template


@pytest.fixture
def user_scratch(install_script, tmp_path):
    """Install the launcher and a fake Apptainer that prints TMPDIR and its arguments. Return the scratch path."""
    (scratch := tmp_path / "my scratch").mkdir()
    values = {"path": tmp_path / "runtime", "prefix": "/opt", "marker": "marker", "system_path": os.defpath}
    install_script("apptainer", render_template("images", "apptainer.sh", scratch=scratch, **values))
    install_script("runtime", 'echo "${TMPDIR-/tmp}" "$@"')
    return scratch / f"apptainer-{os.geteuid()}"


@pytest.mark.parametrize(
    ("subcommand", "variables", "expected_output"),
    [
        ("pull", {}, "{} pull --disable-cache x"),
        ("pull", {"TMPDIR": "/custom"}, "/custom pull --disable-cache x"),
        ("pull", {"APPTAINER_CACHEDIR": "/custom"}, "{} pull x"),
        ("pull", {"SINGULARITY_DISABLE_CACHE": "false"}, "{} pull x"),
        ("build", {}, "/tmp build x"),
    ],
)
def test_pull_uses_scratch_directory_unless_overridden(
    user_scratch, run_command, subcommand, variables, expected_output
):
    result = run_command("apptainer", subcommand, "x", **variables)
    assert result.stdout == expected_output.format(user_scratch) + "\n"


def test_pull_uses_cache_that_is_a_symlink(user_scratch, run_command, tmp_path):
    (tmp_path / ".apptainer").symlink_to("elsewhere")
    assert run_command("apptainer", "pull", "x").stdout == f"{user_scratch} pull x\n"
    assert user_scratch.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize(
    "inject_fault",
    [lambda path: path.symlink_to(path.parent), lambda path: path.parent.rmdir()],
    ids=["symlink", "missing-parent"],
)
def test_pull_is_unchanged_without_private_scratch_directory(user_scratch, run_command, inject_fault):
    inject_fault(user_scratch)
    result = run_command("apptainer", "pull", "x")
    assert (result.stdout, result.stderr) == ("/tmp pull x\n", "")
