"""Tests the discovery of generations from their records."""

from pathlib import Path

from ansible_collections.gpufleet.stack.plugins.module_utils._resources.generations import records

ENVS = "/opt/gpufleet/x86_64/generations/envs"


def test_find_complete_generations_requires_manifest(fake_host):
    fake_host.write_files(
        {f"{ENVS}/a-000000000001/{records.MANIFEST_PATH}": "{}", f"{ENVS}/a-000000000002/bin/python": ""}
    )
    planned_path = f"{ENVS}/a-000000000003"
    result = records.find_complete_generations(fake_host.context, (planned_path,))
    assert result == {"whole": {planned_path: [f"{ENVS}/a-000000000001"]}}


def test_iter_generations_yields_only_recorded_paths(fake_host):
    expected = [f"{ENVS}/a-000000000001", f"{ENVS}/torch/2.8-000000000002", "/opt/gpufleet/x86_64/images/sha256-aa.sif"]
    for path in expected:
        records.update_generation_record(Path(path), name="example")
    fake_host.write_files({f"{ENVS}/unmanaged-000000000003/bin/python": ""})
    assert list(map(str, records.iter_generations(Path("/opt/gpufleet")))) == expected
