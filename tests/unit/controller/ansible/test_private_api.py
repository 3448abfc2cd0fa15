"""Each undocumented interface of ansible-core still works. An action plugin calls them in a real run."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.unit.builders import ROOT

ACTION = """
import json
from pathlib import Path

from ansible.plugins.action import ActionBase
from ansible_collections.gpufleet.stack.plugins.plugin_utils._ansible import private_api


class ActionModule(ActionBase):
    def run(self, tmp=None, task_vars=None):
        other_variables = private_api.get_task_variables(self._task, "node2")
        private_api.upload_file(self, task_vars["inventory_file"], self._task.args["copy"])
        is_pipelined = []
        for value in (False, True):
            self._connection.set_option("pipelining", value)
            is_pipelined.append(private_api.is_pipelining_enabled(self))
        results = {
            "origin": vars(private_api.get_value_origin(other_variables["marker"])),
            "untagged_origin": private_api.get_value_origin("text"),
            "groups": private_api.get_inventory_groups(self._task)["nodes"],
            "hosts": private_api.list_inventory_hosts(self._task),
            "raw_value": private_api.get_inventory_variables(task_vars["hostvars"], "node2")["marker"],
            "run_directory": private_api.get_run_directory().parent.name,
            "modules": [private_api.has_module(f"ansible.builtin.{name}") for name in ("ping", "missing")],
            "is_pipelined": is_pipelined,
            "uploaded_text": private_api.run_remote_command(self, f"cat {self._task.args['copy']}"),
        }
        Path(self._task.args["output"]).write_text(json.dumps(results))
        return {}
"""
INVENTORY = """nodes:
  hosts:
    node1: {ansible_connection: local}
    node2:
      marker: "{{ 1 + 1 }}"
"""


def run_ansible(command, *arguments, **variables):
    argv = [Path(sys.executable).with_name(command), *arguments]
    environment = os.environ | variables
    process = subprocess.run(
        argv, cwd=ROOT, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    directory = tmp_path_factory.mktemp("play")
    (directory / "action_plugins").mkdir()
    (directory / "action_plugins/call_private_api.py").write_text(ACTION)
    (directory / "hosts.yml").write_text(INVENTORY)
    task = {"call_private_api": {"copy": f"{directory}/copy", "output": f"{directory}/results.json"}}
    (directory / "play.yml").write_text(json.dumps([{"hosts": "all", "gather_facts": False, "tasks": [task]}]))
    arguments = ("-i", directory / "hosts.yml", "--limit", "node1", directory / "play.yml")
    run_ansible("ansible-playbook", *arguments, ANSIBLE_LOCAL_TEMP=f"{directory}/runs")
    return json.loads((directory / "results.json").read_text())


def test_value_origin_has_file_and_line(results):
    assert (Path(results["origin"]["path"]).name, results["origin"]["line"]) == ("hosts.yml", 5)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("untagged_origin", None),
        ("groups", ["node1", "node2"]),
        ("hosts", ["node1", "node2"]),
        ("raw_value", "{{ 1 + 1 }}"),
        ("run_directory", "runs"),
        ("modules", [True, False]),
        ("is_pipelined", [False, True]),
        ("uploaded_text", INVENTORY),
    ],
)
def test_private_interface_returns_expected_value(results, name, expected):
    assert results[name] == expected


def test_ini_plugin_still_overrides_the_parser(tmp_path):
    (tmp_path / "hosts.ini").write_text("[nodes]\nnode1\n", encoding="utf-8-sig")
    arguments = ("-i", tmp_path / "hosts.ini", "--list")
    output = run_ansible("ansible-inventory", *arguments, ANSIBLE_INVENTORY_ENABLED="gpufleet.stack.ini")
    assert json.loads(output)["nodes"]["hosts"] == ["node1"]
