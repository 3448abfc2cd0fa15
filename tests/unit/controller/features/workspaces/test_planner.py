"""Tests the validation of `gpufleet_workspaces`, and the project templates that are planned from it."""

import json

import pytest
import yaml

from ansible_collections.gpufleet.stack.plugins.plugin_utils._config.issues import DeclarationError
from tests.unit.builders import build_declaration, get_spec, list_role_plan_names

GTX_1070 = "10de:1b81"


@pytest.fixture
def plan_site_template(tmp_path, plan_docker_host):
    """Return a function that plans a workspace whose template directory has the given contents by path."""

    def plan_template(contents):
        for name, content in contents.items():
            (path := tmp_path / "template" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
            path.chmod(0o755 if name.endswith(".sh") else 0o644)
        return plan_docker_host(workspaces={"name": "Course", "template": "template"})

    return plan_template


def get_template(plan):
    return get_spec(plan, "workspaces", "workspaces").templates[0]


def get_finding(plan, code):
    return next(finding for finding in plan.findings if finding.code == code)


def get_compose_service(plan):
    return yaml.safe_load(get_template(plan).files["repo/docker-compose.yml"])["services"]["dev_service"]


def test_requirements_pin_torch_build_that_supports_gpu(plan_docker_host):
    plan = plan_docker_host(GTX_1070, hardware={"driver": "570"}, workspaces={"name": "W", "pip": "torch>=2.8,<2.9"})
    lines = get_template(plan).files["repo/requirements.txt"].splitlines()
    assert lines[1].endswith("/cu126")
    assert lines[2:] == ["debugpy", "matplotlib", "torch==2.8.0+cu126"]


@pytest.mark.parametrize(
    ("variables", "expected_devices"), [({"gpu": {}}, "${GPUS:-nvidia.com/gpu=all}"), ({}, "${GPUS:-all}")]
)
def test_service_requests_gpus_by_cdi_name_if_cdi_spec_is_managed(plan_docker_host, variables, expected_devices):
    service = get_compose_service(plan_docker_host(GTX_1070, workspaces={"name": "W"}, **variables))
    assert service["environment"]["NVIDIA_VISIBLE_DEVICES"] == expected_devices


def test_workspace_without_x11_or_gpu_needs_no_runtime_or_packages(plan_docker_host):
    plan = plan_docker_host(workspaces={"name": "W", "x11": False, "shm_size": "16 GB"})
    assert not {"environment", "runtime"} & set(get_compose_service(plan))
    assert get_spec(plan, "workspaces", "displays").state == "absent"
    assert get_spec(plan, "workspaces", "packages") is None
    assert "\nSHARED_MEMORY=16g\n" in get_template(plan).files["repo/.env"]


@pytest.mark.parametrize(
    ("workspaces", "expected_state", "overrides_sshd"),
    [
        ([{"name": "W"}], "present", False),
        ([{"name": "W"}, {"name": "X", "x11": True}], "present", True),
        ([{"name": "W", "x11": True, "state": "absent"}], "absent", False),
        ([], "absent", False),
    ],
)
def test_plan_overrides_sshd_only_for_explicit_x11(plan_docker_host, workspaces, expected_state, overrides_sshd):
    plan = plan_docker_host(workspaces=workspaces)
    display = get_spec(plan, "workspaces", "displays")
    assert (display.state, display.override_sshd) == (expected_state, overrides_sshd)
    relay_files = [file for file in get_spec(plan, "workspaces", "files") if "x11" in file.path]
    assert {file.absent for file in relay_files} == {expected_state == "absent"}


def test_plan_omits_role_if_variable_is_unset(plan_docker_host):
    assert "workspaces" not in list_role_plan_names(plan_docker_host())


def test_editor_files_are_valid_json_with_service_and_debug_port(plan_docker_host):
    files = get_template(plan_docker_host(workspaces={"name": "W"})).files
    assert json.loads(files["repo/.devcontainer/devcontainer.json"])["service"] == "dev_service"
    assert json.loads(files["repo/.vscode/launch.json"])["configurations"][1]["connect"]["port"] == 5678


def test_plan_does_not_contain_proxy_password(plan_docker_host):
    plan = plan_docker_host(network={"proxy": "http://site:SECRET@proxy.example.org:3128"}, workspaces={"name": "W"})
    assert "SECRET" not in repr(plan.execution_plan.role_plans)


def test_site_template_overlays_builtin_files(plan_site_template):
    site_files = {
        "run.sh": b"\xef\xbb\xbf#!/bin/sh\r\necho {{ literal }}\r\n",
        "Dockerfile.j2": "FROM {{ base_image }}\n",
        "logo.png": b"\x89PNG\r\n\xff",
        ".env": "# Comment\rDATASET=/data",
        ".git/HEAD": "",
    }
    template = get_template(plan_site_template(site_files))
    contents = template.render_files({"UID": "2001"})
    assert contents["repo/run.sh"] == b"#!/bin/sh\necho {{ literal }}\n"
    assert template.get_file_mode("repo/run.sh") == 0o755
    assert contents["repo/Dockerfile"] == b"FROM python:3.12-slim\n"
    assert contents["repo/logo.png"] == site_files["logo.png"]
    assert "repo/docker-compose.yml" in contents
    assert "repo/.git/HEAD" not in contents
    env_lines = contents["repo/.env"].decode().splitlines()
    assert [line for line in env_lines if line.startswith(("DATASET", "USER_ID"))] == ["DATASET=/data", "USER_ID=2001"]


def test_site_compose_file_replaces_builtin_files_and_gets_per_user_project_name(plan_site_template):
    compose = "services: {a: {image: b, ports: ['127.0.0.1:${JUPYTER_PORT}:80', 81]}}"
    plan = plan_site_template({"repo/compose.yaml": compose})
    files = get_template(plan).files
    assert set(files) == {"repo/compose.yaml", "repo/.env"}
    assert files["repo/.env"].endswith("COMPOSE_PROJECT_NAME=${PROJECT_NAME}-${USER_ID}\n")
    assert plan.findings == ()


def test_list_findings_reports_names_and_ports_that_collide_between_users(plan_site_template):
    compose = "services: {a: {build: ., image: b, container_name: c, ports: ['8888:8888']}}"
    finding = get_finding(plan_site_template({"compose.yml": compose}), "workspace-collides")
    assert "container_name c of a, image b of a, port 8888 of a" in finding.message


@pytest.mark.parametrize(
    ("site_files", "expected_message"),
    [
        ({"compose.yaml": "a: ["}, "is not YAML"),
        ({"compose.yaml": "- a"}, "not a Compose file"),
        ({"a.j2": "{{ torch }}"}, "'torch' is undefined"),
        ({"data": bytes(2**20 + 1)}, "more than 1 MB"),
        ({".env": "A=1".encode("utf-16")}, "not UTF-8"),
        ({"Dockerfile.j2": "# Café".encode("cp1252")}, "Dockerfile.j2 is not UTF-8"),
        ({"compose.yaml": "services: {}".encode("utf-16")}, "compose.yaml is not UTF-8"),
    ],
)
def test_invalid_site_template_stops_run(plan_site_template, site_files, expected_message):
    plan = plan_site_template(site_files)
    assert expected_message in get_finding(plan, "workspace-template").fix
    assert plan.execution_plan is None


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [({"template": "missing"}, "not a directory"), ({"shm_size": "much"}, "not a size")],
)
def test_invalid_workspace_is_rejected(tmp_path, settings, expected_message):
    with pytest.raises(DeclarationError, match=expected_message):
        build_declaration(tmp_path, workspaces={"name": "W", **settings})
