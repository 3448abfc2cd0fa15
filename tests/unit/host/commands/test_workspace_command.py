"""The command `gpufleet-workspace`."""

import os
import sys
from pathlib import Path

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._commands import workspace
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.workspaces.projects import (
    PORT_RECORD_PATH,
    TEMPLATE_CATALOG_DIRECTORY,
)
from ansible_collections.gpufleet.stack.plugins.module_utils._utils import filesystem


def add_template(name):
    files = {"repo/.env": f"TEMPLATE={name}\nJUPYTER_PORT=@PORT@\n"}
    filesystem.write_record(TEMPLATE_CATALOG_DIRECTORY / f"{name}.json", name=name, files=files)


@pytest.fixture
def run_cli(fake_host, monkeypatch):
    def run_cli(*arguments):
        monkeypatch.setattr(sys, "argv", ["gpufleet-workspace", *arguments])
        workspace.main()

    add_template("torch")
    filesystem.write_record(PORT_RECORD_PATH, users={"root": 20000})
    return run_cli


def test_workspace_command_uses_only_template_and_port_of_user(run_cli, capsys):
    run_cli("my project")
    assert Path("/home/user1/Projects/my project/repo/.env").read_text() == "TEMPLATE=torch\nJUPYTER_PORT=20000\n"
    assert capsys.readouterr().out == "cd '/home/user1/Projects/my project/repo' && docker compose up -d\n"


def test_workspace_command_requires_choice_among_several_templates(run_cli, capsys):
    add_template("jax")
    with pytest.raises(SystemExit):
        run_cli("project")
    assert "required: -t/--template" in capsys.readouterr().err
    run_cli("project", "--template", "jax")
    assert Path("/home/user1/Projects/project/repo/.env").read_text().startswith("TEMPLATE=jax\n")


@pytest.mark.parametrize("name", ["a/b", ".hidden", " "])
def test_workspace_command_rejects_invalid_name(run_cli, capsys, name):
    with pytest.raises(SystemExit):
        run_cli(name)
    assert "Invalid name" in capsys.readouterr().err
    assert not os.path.exists("/home/user1/Projects")


def test_workspace_command_keeps_existing_directory(run_cli):
    os.makedirs("/home/user1/Projects/project")
    with pytest.raises(SystemExit, match="/home/user1/Projects/project exists"):
        run_cli("project")
    assert os.listdir("/home/user1/Projects/project") == []
