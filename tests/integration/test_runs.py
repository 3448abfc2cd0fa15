"""These tests run gpufleet through the Python API, the command line and custom playbooks."""

import json
import threading
from pathlib import Path

import pytest
import yaml

import gpufleet
from tests.integration import packages
from tests.integration.conftest import MINIMAL_ENVIRONMENT


def read_change_times(directory):
    return {path: path.lstat().st_ctime_ns for path in directory.rglob("*") if "cache" not in path.parts}


def test_plan_predicts_changes_that_apply_streams_and_returns(write_inventory, prefix, run_with_modules):
    inventory, events = write_inventory(envs=[MINIMAL_ENVIRONMENT]), []
    before = read_change_times(inventory) | read_change_times(prefix)
    planned = gpufleet.plan(inventory)
    assert read_change_times(inventory) | read_change_times(prefix) == before

    result = gpufleet.apply(inventory, on_event=events.append)

    host = result.hosts["localhost"]
    assert (result.ok, host.status, host.verdict) == (True, "changed", "works")
    assert "build env tiny" in host.changes
    assert (host.changes, result.locks) == (planned.hosts["localhost"].changes, planned.locks)
    finished_events = [event for event in events if isinstance(event, gpufleet.TaskFinished)]
    assert tuple(change for event in finished_events for change in event.changes) == result.locks + host.changes
    assert gpufleet.TaskStarted("localhost", "Build and try the environments") in events
    assert (
        run_with_modules(prefix, "module load tiny; python -c 'import tabulate; print(tabulate.__name__)'")
        == "tabulate\n"
    )
    assert gpufleet.apply(inventory).hosts["localhost"].status == "ok"


def test_damage_is_repaired_and_update_keeps_old_generation(write_inventory, prefix, run_with_modules):
    assert gpufleet.apply(write_inventory(envs=[MINIMAL_ENVIRONMENT])).ok
    active_generation = (prefix / "x86_64/envs/tiny").resolve()
    (active_generation / "lib/python3.12/json/decoder.py").unlink()
    with (active_generation / "lib/python3.12/site-packages/tabulate/__init__.py").open("a") as file:
        file.write("raise SystemExit(1)\n")

    assert gpufleet.apply(write_inventory()).hosts["localhost"].changes == ("repair env tiny: python, tabulate",)
    run_with_modules(prefix, "module load tiny; python -c 'import json, tabulate'")

    requirement_with_metacharacters = "six; python_version != '[exec false] $HOME'"
    assert gpufleet.apply(
        write_inventory(envs=[{**MINIMAL_ENVIRONMENT, "pip": ["tabulate", requirement_with_metacharacters]}])
    ).ok
    assert "[exec false] $HOME" in run_with_modules(
        prefix, "module whatis tiny; module load tiny; python -c 'import six'"
    )
    assert (prefix / "x86_64/envs/tiny").resolve() != active_generation
    run_with_modules(prefix, f"{active_generation}/bin/python -c 'import tabulate'")


def test_cancelled_run_leaves_no_process_and_next_run_completes(write_inventory, prefix, run_with_modules, tmp_path):
    cancel, is_downloading, may_download, progress_events = threading.Event(), threading.Event(), threading.Event(), []

    def wait_before_download(path):
        if path.endswith(".whl") and not may_download.is_set():
            is_downloading.set()
            may_download.wait(600)

    def cancel_during_build(event):
        if isinstance(event, gpufleet.Progress) and "build env tiny" in event.text:
            progress_events.append(event)
            is_downloading.wait(600)
            cancel.set()

    packages.write_wheel(tmp_path / "www", "held", "1.0")
    with packages.serve_directory(tmp_path / "www", wait_before_download) as index_url:
        inventory = write_inventory(envs=[{**MINIMAL_ENVIRONMENT, "pip": [f"--extra-index-url {index_url}", "held"]}])
        may_download.set()
        assert gpufleet.lock(inventory).ok
        may_download.clear()

        result = gpufleet.apply(inventory, on_event=cancel_during_build, cancel=cancel)
        remaining_processes = [
            path for path in Path("/proc").glob("[0-9]*/cmdline") if bytes(prefix) in _read_command_line(path)
        ]
        may_download.set()

        assert (result.status, result.hosts["localhost"].status) == ("cancelled", "stopped")
        assert is_downloading.is_set()
        assert progress_events[0].host == "localhost"
        assert not remaining_processes
        assert not (prefix / "x86_64/modules/tiny").exists()
        assert gpufleet.apply(inventory).ok
    assert run_with_modules(prefix, "module load tiny; python -c 'import held; print(held.version)'") == "1.0\n"


def _read_command_line(path):
    try:
        return path.read_bytes()
    except OSError:  # the process has exited
        return b""


@pytest.mark.parametrize("tag", ["env", "upgrade"])
def test_tag_that_selects_no_role_is_rejected(write_inventory, tag):
    result = gpufleet.apply(write_inventory(), tags=tag)
    assert result.status == "invalid"
    assert result.errors[0].startswith(f"The site has no role {tag}. The tags are builds, cuda, docker, docker_users,")


def test_validation_issue_is_reported_once_with_group_file_and_line(write_inventory, prefix, run_command):
    variables_path = write_inventory() / "group_vars/workstation.yml"
    variables_path.write_text(
        'gpufleet_envs:\n  - name: a\n    python: 3.10\ngpufleet_cdua: []\ngpufleet_scratch: "{{ nothing }}"\n'
    )

    result = gpufleet.apply(write_inventory())

    assert result.status == "invalid"
    assert [(issue.variable, issue.group, issue.file, issue.line) for issue in result.mistakes] == [
        ("gpufleet_envs[0].python", "group workstation", str(variables_path), 3),
        ("gpufleet_cdua", "group workstation", str(variables_path), 4),
        ("gpufleet_scratch", "group workstation", str(variables_path), 5),
    ]
    for output in (
        run_command("gpufleet", "apply", "-i", write_inventory(), expected_status=2),
        run_command("ansible-playbook", "-i", write_inventory(), "gpufleet.stack.site", expected_status=2),
    ):
        assert output.count("Did you mean gpufleet_cuda?") == 1
        assert "Traceback" not in output
    assert [path.name for path in prefix.iterdir()] == ["cache"]


def test_offline_plan_checks_declared_hardware(write_inventory, run_command):
    inventory = write_inventory(
        hardware={"gpus": "Tesla V100", "driver": "580"}, cuda={"version": "13.0"}, envs={"name": "t", "pip": "torch"}
    )
    (inventory / "hosts.yml").write_text("workstation: {hosts: {far: {ansible_host: 127.0.0.1, ansible_port: 1}}}")

    host = json.loads(run_command("gpufleet", "plan", "--offline", "--json", "-i", inventory, expected_status=1))[
        "hosts"
    ]["far"]

    assert (host["verdict"], host["changes"]) == ("fails", [])
    assert [(finding["code"], finding["fix"]) for finding in host["findings"]] == [
        ("cuda-dropped-gpu", "Use CUDA 12.9.")
    ]
    assert host["resolved"]["parts"]["env t"]["pip"][0].endswith("+cu126")


def test_plaintext_key_warns_and_vault_password_decrypts(write_inventory, run_command, tmp_path):
    inventory, events = write_inventory(ngc={"api_key": "MARKER"}), []
    gpufleet.plan(inventory, on_event=events.append)
    assert [event for event in events if "in plain text" in getattr(event, "text", "")]

    (tmp_path / "password").write_text("open")
    run_command("ansible-vault", "encrypt", "--vault-password-file=password", inventory / "group_vars/workstation.yml")
    events.clear()
    assert gpufleet.plan(inventory, vault_password="open", on_event=events.append).ok
    assert not [event for event in events if isinstance(event, gpufleet.Notice)]
    assert gpufleet.plan(inventory).status == "invalid"


def test_site_collections_path_is_used(write_inventory, tmp_path):
    lookup = tmp_path / "own/ansible_collections/site/keys/plugins/lookup/key.py"
    lookup.parent.mkdir(parents=True)
    lookup.write_text("from ansible.plugins.lookup.list import LookupModule\n")
    (tmp_path / "ansible.cfg").write_text("[defaults]\ncollections_path = own\n")
    assert (
        gpufleet.plan(write_inventory(ngc={"api_key": "{{ lookup('site.keys.key', 'k') }}"}), offline=True).errors == ()
    )


@pytest.mark.parametrize(
    ("settings", "is_checking_disabled"), [("", False), ("[ssh_connection]\nhost_key_checking = false", True)]
)
def test_host_keys_are_checked_unless_disabled_in_ansible_cfg(
    write_inventory, tmp_path, settings, is_checking_disabled
):
    (tmp_path / "ansible.cfg").write_text(settings)
    (ssh := tmp_path / "ssh").write_text('#!/bin/sh\necho "Called with $*" >&2; exit 255\n')
    ssh.chmod(0o755)
    result = gpufleet.plan(
        write_inventory(accept=[]), variables={"ansible_connection": "ssh", "ansible_ssh_executable": ssh}
    )
    error = result.hosts["localhost"].error
    assert ("Called with" in error, "StrictHostKeyChecking=no" in error) == (True, is_checking_disabled)


def test_plan_larger_than_runner_event_limit_is_returned(write_inventory):
    inventory = write_inventory(hardware={"gpus": "Tesla V100", "driver": "580"}, cuda={"version": "13.0"})
    names = [f"{number}{'n' * 4000}" for number in range(200)]
    (inventory / "hosts.yml").write_text(json.dumps({"workstation": {"hosts": dict.fromkeys(names)}}))
    assert [host.verdict for host in gpufleet.plan(inventory, offline=True).hosts.values()] == ["fails"] * 200


def test_unparsable_inventory_stops_run(write_inventory, tmp_path):
    (tmp_path / "more.ini").write_text("[unclosed\n")
    result = gpufleet.plan([write_inventory() / "hosts.yml", "more.ini"], offline=True)
    assert result.status == "invalid"
    assert "more.ini" in result.errors[0]


@pytest.mark.parametrize("usage", ["roles", "includes"])
def test_role_works_in_custom_playbook(usage, write_inventory, prefix, tmp_path, run_command, run_with_modules):
    role, variables = "gpufleet.stack.envs", {"gpufleet_envs": [{"name": "own", "python": "3.12"}]}
    plays = {
        "roles": {"vars": variables, "roles": [role, "gpufleet.stack.users"]},
        "includes": {"tasks": [{"include_role": {"name": role}}, {"include_role": {"name": role}, "vars": variables}]},
    }
    (tmp_path / "own.yml").write_text(yaml.safe_dump([{"hosts": "all", "gather_facts": False, **plays[usage]}]))

    output = run_command("ansible-playbook", "-i", write_inventory(accept=[]), "own.yml")

    assert output.count("Probe the host") == {"roles": 1, "includes": 2}[usage]
    assert run_with_modules(prefix, "module load own; python -V").startswith("Python 3.12")
