"""The rootless daemon's copy of the NVIDIA Container Toolkit configuration."""

import tomllib

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._commands import rootless_daemon


@pytest.mark.parametrize("text", ["a = 1\n", "[nvidia-container-cli]\nno-cgroups = false\n[b]\nc = 1\n"])
def test_set_no_cgroups_option_preserves_other_settings(text):
    config = tomllib.loads(rootless_daemon.set_no_cgroups_option(text))
    assert config == tomllib.loads(text) | {"nvidia-container-cli": {"no-cgroups": True}}
