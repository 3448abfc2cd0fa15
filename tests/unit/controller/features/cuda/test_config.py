"""Tests the validation of `gpufleet_cuda`."""

import pytest

from ansible_collections.gpufleet.stack.plugins.plugin_utils._config.issues import DeclarationError
from tests.unit.builders import build_declaration

TARGETS = [{"name": "x86"}, {"name": "arm", "arch": "aarch64"}]


@pytest.mark.parametrize(
    ("settings", "expected_path", "expected_message"),
    [
        ({"path": "/sw/cuda", "source": "nvidia"}, "cuda[0]", "Keep one"),
        ({"path": "/sw/cuda", "version": "auto"}, "cuda[0]", "Give the version"),
        ({"path": "~/cuda"}, "cuda[0]", "no home"),
        ({"cudnn": {"archive": __file__}}, "cuda[0].cudnn", "Give the version"),
        ({"cudnn": {"version": "9", "archive": "none.tgz"}}, "cuda[0].cudnn.archive[0]", "cannot be read"),
        ({"nccl": {"versoin": "2.21"}}, "cuda[0].nccl.versoin", "Did you mean version?"),
        ({"compiler": "/usr/bin/clang"}, "cuda[0].compiler", "path of a g++"),
        ({"version": "auto", "state": "absent"}, "cuda[0].version", "Name the version"),
    ],
)
def test_invalid_toolkit_is_rejected_with_key_path_and_fix(settings, expected_path, expected_message):
    with pytest.raises(DeclarationError) as error_info:
        build_declaration(cuda=[{"version": "12.4"} | settings])
    [issue] = error_info.value.issues
    assert issue.dotted_path == f"gpufleet_{expected_path}"
    assert expected_message in issue.message


def test_validate_toolkits_allows_duplicate_version_only_for_disjoint_targets():
    toolkits = [{"version": "12.4", "targets": name, "default": True} for name in ("x86", "arm")]
    assert len(build_declaration(cuda=toolkits, targets=TARGETS).cuda) == 2
    with pytest.raises(DeclarationError, match="used twice"):
        build_declaration(cuda=[*toolkits, {"version": "12.4"}], targets=TARGETS)
