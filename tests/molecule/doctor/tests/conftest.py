"""These fixtures run the doctor and inject faults into the hosts."""

import contextlib
import re
import shutil
import tempfile
from pathlib import Path

import pytest

import gpufleet
from tests.harness import libraries
from tests.molecule._shared import runs

# The real kernel log belongs to the local machine, so test hosts get a fake dmesg.
_WRITE_FAKE_DMESG_COMMAND = (
    r"printf '#!/bin/sh\necho Linux; cat /etc/lab/log 2>/dev/null || true\n' > /usr/local/bin/dmesg"
)
# Slurm saves its state periodically, and Docker updates its metadata for every temporary container.
_IGNORED_PATH_PATTERN = (
    r"/var/lib/(slurm/slurmctld/|containerd/|docker/(network/files|.*/layerdb/mounts|.*/committed|.*\.db)$)"
)


@pytest.fixture(scope="session")
def inventory():
    return runs.get_ephemeral_directory() / "inventory"


@pytest.fixture(scope="session", autouse=True)
def _load_drivers(fleet):
    with tempfile.TemporaryDirectory() as directory:
        for library in libraries.compile_fake_libraries(Path(directory)):
            shutil.copy(library, fleet.lab.directory / "shared")
    for host in fleet.lab.hosts:
        fleet.run_as_root(
            host,
            f"cp /shared/lib*.so.? /usr/local/lib; ldconfig; "
            f"{_WRITE_FAKE_DMESG_COMMAND}; chmod +x /usr/local/bin/dmesg",
        )
        if not fleet.get_loaded_driver(host):
            fleet.lab.reboot_host(host)


@pytest.fixture
def run_doctor(inventory):
    return lambda **options: gpufleet.doctor(inventory, **options)


@pytest.fixture
def assert_no_writes(lab, inventory):
    """Return a context manager which asserts that neither the hosts' files nor the lock files change."""

    def compute_fingerprints():
        shared_paths = (*(lab.directory / "shared").rglob("*"), *inventory.parent.glob("locks/*"))
        host_fingerprints = {(host, *entry) for host in lab.hosts for entry in lab.compute_fingerprints(host).items()}
        return host_fingerprints | {("shared", str(path), path.lstat().st_ctime_ns) for path in shared_paths}

    @contextlib.contextmanager
    def watch_files():
        before = compute_fingerprints()
        yield
        assert (
            sorted(
                {path for _, path, _ in compute_fingerprints() ^ before if not re.match(_IGNORED_PATH_PATTERN, path)}
            )
            == []
        )

    return watch_files


@pytest.fixture
def inject_fault(fleet):
    """Return a function that runs `script` on `host` and schedules `cleanup_script` for the end of the test."""
    with contextlib.ExitStack() as cleanup_stack:

        def run_fault_script(host, script, cleanup_script):
            cleanup_stack.callback(fleet.run_as_root, host, cleanup_script)
            fleet.run_as_root(host, script)

        yield run_fault_script
