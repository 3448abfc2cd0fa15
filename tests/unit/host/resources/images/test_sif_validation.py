"""Tests the validation of a SIF's header."""

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._resources.images.sif import validate_sif
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import HostError
from tests.unit.host.resources.images.sif_files import AARCH64_CODE, X86_64_CODE, build_sif


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (b"text", "not a SIF"),
        (build_sif(X86_64_CODE, declared_size=4096), "is truncated"),
        (build_sif(AARCH64_CODE), "built for aarch64"),
    ],
    ids=["text", "truncated", "other-architecture"],
)
def test_validate_sif_rejects_unusable_file(tmp_path, content, expected_message):
    (path := tmp_path / "a.sif").write_bytes(content)
    with pytest.raises(HostError, match=expected_message):
        validate_sif(path, "x86_64")
