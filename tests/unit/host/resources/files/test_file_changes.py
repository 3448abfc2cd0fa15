"""Tests the changes that the resource type `files` plans and applies."""

import os
from pathlib import Path

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._resources.files.resource import (
    FILES,
    FileSpec,
    list_managed_paths,
)
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import HostError

PATH = "/opt/gpufleet/x86_64/modules/hello"


@pytest.mark.parametrize(
    ("content", "options", "expected_summaries", "expected_content"),
    [
        (None, {}, [f"write {PATH}"], "new"),
        ("new", {}, [], "new"),
        ("old", {}, [f"write {PATH}"], "new"),
        ("new", {"mode": 0o755}, [f"write {PATH}"], "new"),
        (None, {"create_only": True}, [f"write {PATH}"], "new"),
        ("old", {"create_only": True}, [], "old"),
        ("old", {"create_only": True, "outdated_markers": ("old",)}, [f"write {PATH}"], "new"),
        ("old", {"append": True}, [f"add a line to {PATH}"], "old\nnew"),
        (None, {"append": True}, [], None),
        ("old", {"absent": True}, [f"remove {PATH}"], None),
        (None, {"absent": True}, [], None),
    ],
)
def test_managed_file_converges_to_spec(fake_host, content, options, expected_summaries, expected_content):
    if content:
        fake_host.apply_changes(FILES, (FileSpec(PATH, content),))
    specs = (FileSpec(PATH, "new", **options),)
    assert fake_host.apply_changes(FILES, specs) == expected_summaries
    assert (Path(PATH).read_text() if os.path.exists(PATH) else None) == expected_content
    assert fake_host.plan_changes(FILES, specs) == []


def test_symlink_is_retargeted(fake_host):
    for target in ("/first", "/second"):
        assert fake_host.apply_changes(FILES, (FileSpec(PATH, link_target=target),)) == [f"link {PATH}"]
        assert os.readlink(PATH) == target
    assert fake_host.plan_changes(FILES, (FileSpec(PATH, link_target="/second"),)) == []


def test_absent_keeps_unmanaged_file(fake_host):
    fake_host.write_files({PATH: "unmanaged"})
    assert fake_host.plan_changes(FILES, (FileSpec(PATH, absent=True),)) == []


@pytest.mark.parametrize(("path", "is_parent_kept"), [(PATH, False), ("/etc/example/config", True)])
def test_removal_deletes_empty_parent_only_inside_prefix(fake_host, path, is_parent_kept):
    fake_host.apply_changes(FILES, (FileSpec(path, "text"),))
    assert list_managed_paths(fake_host.context) == {path}
    fake_host.apply_changes(FILES, (FileSpec(path, absent=True),))
    assert list_managed_paths(fake_host.context) == set()
    assert Path(path).parent.exists() == is_parent_kept


@pytest.mark.parametrize(
    ("existing_path", "expected_message"),
    [
        (PATH, "gpufleet did not make it"),
        (f"{PATH}/1.0", "it is a directory"),
        (os.path.dirname(PATH), "modules is a file or symlink, not a directory"),
    ],
)
def test_path_conflict_is_rejected(fake_host, existing_path, expected_message):
    fake_host.write_files({existing_path: "unmanaged"})
    with pytest.raises(HostError, match=expected_message):
        fake_host.plan_changes(FILES, (FileSpec(PATH, "new"),))
