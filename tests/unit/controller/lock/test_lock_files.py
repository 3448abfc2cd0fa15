"""Tests that lock files are read and written under their stored keys."""

import json

import pytest

from ansible_collections.gpufleet.stack.plugins.plugin_utils._lock import records
from ansible_collections.gpufleet.stack.plugins.plugin_utils._lock.files import read_lock_file, write_lock_files
from ansible_collections.gpufleet.stack.plugins.plugin_utils._lock.records import HostsFile, LockError, SolutionsFile
from tests.unit.builders import RELEASED_LOCKS

REQUEST = {
    "wish": {
        "kind": "builds",
        "name": "kernels",
        "addresses": ["git+https://git.example.org/tools.git"],
        "recipe": {"name": "pip", "origin": {"project": "kernels"}, "from_site": ["compiler"]},
        "supplies": [{"part": "cuda", "source": "path", "place": "/usr/local/cuda"}],
    },
    "target": {"arch": "x86_64"},
    "built": [{"name": "base", "version": "1.0", "python": "3.12"}],
}
GIT = {"url": "https://git.example.org/tools.git", "commit": "a" * 40, "folder": "python"}
SOLUTION = {
    "request": REQUEST,
    "pip": [{"name": "tools", "version": "1.0", "git": GIT}],
    "supplied": [{"name": "cuda-version", "version": "12.4"}],
    "stands_for": {"wish": {"kind": "builds", "name": "kernels"}, "target": {"arch": "x86_64"}},
}
NODE = {
    "hostname": "node1",
    "addresses": ["192.0.2.1"],
    "sockets": 2,
    "cores_per_socket": 8,
    "threads_per_core": 1,
    "memory": 64000,
}
STORED_TEXTS = {
    SolutionsFile: json.dumps({"format": 1, "solutions": [SOLUTION]}, indent=2) + "\n",
    HostsFile: json.dumps({"format": 1, "nodes": {"node1": NODE}}, indent=2) + "\n",
}
ALIASED_FIELDS = [
    (HostsFile if record_type is records.NodeRecord else SolutionsFile, field.alias, name)
    for record_type in vars(records).values()
    if isinstance(record_type, type) and issubclass(record_type, records.LockRecord)
    for name, field in record_type.model_fields.items()
    if field.alias
]


def rewrite_lock_file(path, file_type, output_directory):
    """Read `path` as `file_type`, write it to `output_directory`, and return the written bytes."""
    output_path = output_directory / path.name
    write_lock_files(output_directory, lambda: {output_path: read_lock_file(path, file_type)})
    return output_path.read_bytes()


@pytest.mark.parametrize("file_type", STORED_TEXTS)
def test_lock_with_aliased_fields_round_trips(tmp_path, file_type):
    path = tmp_path / "lock.json.txt"
    path.write_text(STORED_TEXTS[file_type])
    assert rewrite_lock_file(path, file_type, tmp_path / "output") == path.read_bytes()


@pytest.mark.parametrize("path", sorted(RELEASED_LOCKS.iterdir()), ids=lambda path: path.name)
def test_released_lock_round_trips(tmp_path, path):
    assert rewrite_lock_file(path, SolutionsFile, tmp_path) == path.read_bytes()


@pytest.mark.parametrize(("file_type", "stored_key", "field_name"), ALIASED_FIELDS)
def test_read_lock_file_rejects_python_field_name(tmp_path, file_type, stored_key, field_name):
    text = STORED_TEXTS[file_type]
    assert f'"{stored_key}":' in text, "the round-trip test must cover every aliased field"
    path = tmp_path / "lock.json.txt"
    path.write_text(text.replace(f'"{stored_key}":', f'"{field_name}":'))
    with pytest.raises(LockError, match="is not a valid lock file"):
        read_lock_file(path, file_type)
