import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._core import host_records as core_host_records


@pytest.fixture(autouse=True)
def host_records(request, tmp_path_factory, monkeypatch):
    """Keep host code that runs as root away from this machine's own records. Return the directory in their place."""
    if "fake_host" in request.fixturenames:  # it replaces the whole file system
        return core_host_records.RECORDS_DIRECTORY
    directory = tmp_path_factory.mktemp("machine")
    monkeypatch.setattr(core_host_records, "RECORDS_DIRECTORY", directory / "records")
    monkeypatch.setattr(core_host_records, "LOCAL_PREFIX", directory / "records/local")
    monkeypatch.setattr(core_host_records, "DEFAULT_PREFIX", str(directory / "default"))
    monkeypatch.setattr(core_host_records, "_PROFILE_SCRIPT", directory / "profile.sh")
    return directory / "records"
