"""The undocumented interfaces that the runner adapter and its playbook script use still exist."""

import inspect

import ansible_runner
import pytest
from ansible import constants

from gpufleet._runner import configure_runner


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.delenv("ANSIBLE_HOST_KEY_CHECKING", raising=False)
    return ansible_runner.interface.init_runner(private_data_dir=str(tmp_path), playbook="site.yml").config


def test_configure_runner_replaces_command_and_keeps_host_key_checking(config):
    assert (config.command[0], config.env["ANSIBLE_HOST_KEY_CHECKING"]) == ("ansible-playbook", "False")
    configure_runner(config)
    assert "ansible-playbook" not in config.command
    assert "ANSIBLE_HOST_KEY_CHECKING" not in config.env


@pytest.mark.parametrize("name", ["pexpect_timeout", "suppress_output_file"])
def test_runner_reads_configured_attribute(config, name):
    assert hasattr(config, name)
    assert f"self.config.{name}" in inspect.getsource(ansible_runner.Runner)


@pytest.mark.parametrize("name", ["COLLECTIONS_PATHS", "INVENTORY_ENABLED", "VARIABLE_PLUGINS_ENABLED"])
def test_ansible_setting_is_a_list(name):
    assert isinstance(getattr(constants, name), list)
