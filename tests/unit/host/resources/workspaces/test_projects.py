"""Creation of a project from a template, and updates of its unmodified files."""

import json
import os
from dataclasses import replace

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._resources.workspaces import projects
from ansible_collections.gpufleet.stack.plugins.module_utils._resources.workspaces.projects import WorkspaceTemplate

FILES = {
    "repo/docker-compose.yml": "first",
    "repo/Dockerfile": "first",
    "repo/requirements.txt": "first",
    "repo/.env": "PROJECT_NAME=@PROJECT@\nJUPYTER_PORT=@PORT@\n",
}
TEMPLATE_V1 = WorkspaceTemplate("Sample", FILES)
TEMPLATE_V2 = WorkspaceTemplate("Sample", {name: f"{text}# second" for name, text in FILES.items()})


@pytest.fixture
def repo(tmp_path):
    projects.create_project(TEMPLATE_V1, tmp_path / "Projects/Sample", 11000)
    return tmp_path / "Projects/Sample/repo"


def update_projects(home, template):
    """Update all projects in `home` from `template`, and return the names of the updated files."""
    updated_names = []
    for project in projects.iter_projects(home):
        if contents := project.compute_file_updates(template):
            project.write_files(template, contents)
            updated_names += [name.removeprefix("repo/") for name in contents]
    return updated_names


def test_update_changes_only_unmodified_files(tmp_path, repo):
    (repo / "Dockerfile").write_text("custom")
    (repo / "requirements.txt").unlink()
    repo.parent.rename(tmp_path / "Projects/Renamed")
    assert update_projects(tmp_path, TEMPLATE_V2) == ["docker-compose.yml", ".env"]
    assert update_projects(tmp_path, TEMPLATE_V2) == []
    assert (tmp_path / "Projects/Renamed/repo/.env").read_text().startswith("PROJECT_NAME=sample\nJUPYTER_PORT=11000")
    assert update_projects(tmp_path, TEMPLATE_V1) == ["docker-compose.yml", ".env"]


def test_update_keeps_env_file_of_modified_compose_file(tmp_path, repo):
    (repo / "docker-compose.yml").write_text("custom")
    assert update_projects(tmp_path, TEMPLATE_V2) == ["Dockerfile", "requirements.txt"]


def test_update_replaces_no_user_file_or_symlink(tmp_path, repo):
    (repo / "custom").write_text("custom")
    (repo / "link").symlink_to("nowhere")
    new_files = dict.fromkeys(("repo/custom", "repo/link", "repo/new"), "new")
    assert update_projects(tmp_path, replace(TEMPLATE_V1, files=FILES | new_files)) == ["new"]


def test_update_completes_interrupted_update(tmp_path, repo):
    (repo / "Dockerfile").write_text(TEMPLATE_V2.files["repo/Dockerfile"])
    assert "Dockerfile" in update_projects(tmp_path, TEMPLATE_V2)
    assert "Dockerfile" in update_projects(tmp_path, TEMPLATE_V1)


def test_update_does_not_revert_other_host(tmp_path, repo, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os, "uname", lambda: os.uname_result(("Linux", "another-host", "", "", "")))
        assert update_projects(tmp_path, TEMPLATE_V2)
    assert update_projects(tmp_path, TEMPLATE_V1) == []


def test_update_accepts_record_of_first_release(tmp_path):
    (repo := tmp_path / "Projects/Mine/repo").mkdir(parents=True)
    (repo / "requirements.txt").write_text("old")
    digest = "cba06b5736faf67e54b07b561eae94395e774c517a7d910a54369e1263ccfbd4"
    record = {"format": 1, "name": "Sample", "files": {"repo/requirements.txt": digest}}
    (repo.parent / ".gpufleet.json").write_text(json.dumps(record))
    assert "requirements.txt" in update_projects(tmp_path, TEMPLATE_V1)


def test_create_project_avoids_name_and_port_of_renamed_project(tmp_path, repo):
    repo.parent.rename(tmp_path / "Projects/Renamed")
    projects.create_project(TEMPLATE_V1, repo.parent, 11000)
    assert (repo / ".env").read_text() == "PROJECT_NAME=sample-2\nJUPYTER_PORT=11001\n"
