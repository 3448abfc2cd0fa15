"""Tests the validation of `gpufleet_images`, and the parsing of definition files."""

import pytest

from ansible_collections.gpufleet.stack.plugins.plugin_utils._config.issues import DeclarationError
from ansible_collections.gpufleet.stack.plugins.plugin_utils._features.images.definitions import ApptainerDefinition
from ansible_collections.gpufleet.stack.plugins.plugin_utils._lock import LockStore
from ansible_collections.gpufleet.stack.plugins.plugin_utils._planner import plan_fleet
from tests.unit.builders import TODAY, build_declaration
from tests.unit.host.resources.images.sif_files import AARCH64_CODE, X86_64_CODE, build_sif

TWO_STAGE_DEFINITION = """# two stages
Bootstrap: docker
From: nvcr.io/nvidia/cuda:12.4.1-devel-ubuntu22.04  # to compile
Stage: build
%post
    echo From: here
bootstrap: docker
Stage: final
from: docker://debian:13"""


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({}, "just one of"),
        ({"source": "b", "path": "/c.sif"}, "just one of"),
        ({"source": "files/b.sif"}, "This is a file"),
        ({"source": "b", "binds": "/c,/d"}, "each by itself"),
        ({"source": "b", "commands": "c; d"}, "program's name"),
        ({"source": "b", "commands": ["/bin/sh", "sh"]}, "second program"),
    ],
)
def test_validate_images_rejects_invalid_image(settings, expected_message):
    with pytest.raises(DeclarationError, match=expected_message):
        build_declaration(images={"name": "a", **settings})


def test_replace_base_images_replaces_base_of_each_stage(tmp_path):
    (path := tmp_path / "a.def").write_text(TWO_STAGE_DEFINITION, encoding="utf-8-sig", newline="\r\n")
    definition = ApptainerDefinition.from_file(path)
    assert definition.base_images == ["nvcr.io/nvidia/cuda:12.4.1-devel-ubuntu22.04", "debian:13"]
    assert definition.replace_base_images("{}.sif".format) == (
        "# two stages\nBootstrap: localimage\nFrom: 0.sif\nStage: build\n%post\n    echo From: here\n"
        "Bootstrap: localimage\nFrom: 1.sif\nStage: final\n"
    )


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (b"FROM debian\n", "not a definition"),
        (b"Bootstrap: docker\nFrom: debian:{{ release }}\n", "cannot be locked"),
        ("Bootstrap: docker\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_validate_definition_file_rejects_unusable_file(tmp_path, content, expected_message):
    (tmp_path / "a.def").write_bytes(content)
    with pytest.raises(DeclarationError, match=expected_message):
        build_declaration(tmp_path, images={"name": "a", "definition": "a.def"})


@pytest.mark.parametrize(
    ("source", "expected_codes"),
    [
        ({"file": "x86.sif"}, ["image-unfit"]),
        ({"definition": "a.def"}, ["image-unfit"]),
        ({"definition": "a.def", "aarch64": {"file": "arm.sif"}}, []),
    ],
)
def test_list_findings_requires_separate_source_for_arm_target(tmp_path, source, expected_codes):
    (tmp_path / "x86.sif").write_bytes(build_sif(X86_64_CODE))
    (tmp_path / "arm.sif").write_bytes(build_sif(AARCH64_CODE))
    (tmp_path / "a.def").write_text("Bootstrap: scratch\n")
    declaration = build_declaration(
        tmp_path,
        images={"name": "a", **source},
        hardware={"arch": "x86_64", "os": "debian-13", "gpus": []},
        targets={"name": "arm", "arch": "aarch64"},
    )
    plan = plan_fleet({"a": declaration}, {}, LockStore(tmp_path, offline=True), TODAY)["a"]
    assert [finding.code for finding in plan.findings] == expected_codes
