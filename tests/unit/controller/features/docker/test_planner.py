"""Tests the validation of `gpufleet_docker`, and the resources that are planned from it."""

import json

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._resources.docker.rootless_paths import (
    ROOTLESS_SETTINGS_PATH,
)
from ansible_collections.gpufleet.stack.plugins.plugin_utils._config.issues import DeclarationError
from tests.unit.builders import A100, build_declaration, get_spec


def test_plan_keeps_installed_engine_and_rootlesskit(plan_docker_host):
    def list_package_names(executables):
        return get_spec(plan_docker_host(executables=executables), "docker", "docker_daemon").packages.names

    assert {"docker.io", "rootlesskit", "uidmap"} <= set(list_package_names({}))
    executables = dict.fromkeys(("dockerd", "docker-compose", "rootlesskit"), "/usr/bin/program")
    assert list_package_names(executables) == ("slirp4netns", "uidmap", "dbus-user-session")


def test_rootless_daemon_inherits_mirrors_and_gpu_settings_but_not_log_options(plan_docker_host):
    daemon = {"registry-mirrors": ["https://mirror.example.org"], "log-opts": {"splunk-token": "SECRET"}}
    plan = plan_docker_host(A100, docker={"daemon": daemon, "rootless": {"daemon": {"debug": True}}})
    [file] = (file for file in get_spec(plan, "docker", "files") if file.path == str(ROOTLESS_SETTINGS_PATH))
    assert set(json.loads(file.content)) == {"registry-mirrors", "runtimes", "features", "debug"}


@pytest.mark.parametrize(("variables", "is_declared"), [({}, False), ({"docker": {}, "network": {}}, True)])
def test_plan_restores_settings_only_for_declared_variables(plan_docker_host, variables, is_declared):
    plan = plan_docker_host(**variables)
    assert get_spec(plan, "docker", "docker_daemon").restore is is_declared
    assert plan.execution_plan.settings.network.is_declared is is_declared


@pytest.mark.parametrize(
    ("rootless", "expected_message"),
    [({"data": "~/docker"}, "absolute path"), ({"daemon": {"data-root": "/scratch"}}, "cannot share")],
)
def test_validate_docker_rejects_invalid_data_root(rootless, expected_message):
    with pytest.raises(DeclarationError, match=expected_message):
        build_declaration(docker={"rootless": rootless})
