"""Tests the validation of `gpufleet_modules`."""

import pytest

from ansible_collections.gpufleet.stack.plugins.plugin_utils._config.issues import DeclarationError
from tests.unit.builders import build_declaration


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"environment": {"PATH": "/sw/bin"}}, "Extend it as a list"),
        ({"environment": {"CFLAGS": "$CFLAGS -O2"}}, "Extend it as a list"),
        ({"environment": {"NOW": "$(date)"}}, "no command is run"),
        ({"environment": {"MODULEPATH": "/sw"}}, "manages this variable"),
        ({"environment": {"ON": True}}, "Put it in quotes"),
        ({"loads": "site"}, "would load itself"),
        ({"loads": "cuda/12.4"}, "declared absent"),
        ({"programs": "mpirun"}, "No package provides"),
        ({"env": "tools", "programs": "nodeset"}, "has no 'tools'"),
        ({"arch": "aarch64", "loads": "other"}, "A selector cannot have"),
        ({"name": "cuda/custom"}, "belongs to the toolkits"),
    ],
)
def test_invalid_module_is_rejected_with_fix(settings, expected_message):
    with pytest.raises(DeclarationError) as error_info:
        build_declaration(modules=[{"name": "site"} | settings], cuda=[{"version": "12.4", "state": "absent"}])
    [issue] = error_info.value.issues
    assert expected_message in issue.message
