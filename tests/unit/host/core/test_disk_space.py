"""A failed command names a disk that has little free space."""

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._core.host_context import HostContext, HostSettings
from ansible_collections.gpufleet.stack.plugins.module_utils._utils.errors import HostError

FIX = "Free some space, for example with `gpufleet prune`, and run again."


def get_failure_lines(fake_host, settings, mount_point, free_mib):
    fake_host.filesystem.add_mount_point(mount_point, total_size=free_mib * 2**20 + 2**16)
    fake_host.add_command("micromamba", stderr="Write failed\n", status=1)
    host = HostContext(settings)
    with host.lock_prefix(), pytest.raises(HostError) as error:
        host.run_command(["micromamba", "create"])
    return str(error.value).splitlines()


@pytest.mark.parametrize(
    ("free_mib", "expected_lines"),
    [
        (0, [f"The disk of /small/sw is full: 0 MiB are free. {FIX}"]),
        (19, [f"The disk of /small/sw is nearly full: 19 MiB are free. {FIX}"]),
        (511, [f"The disk of /small/sw is nearly full: 511 MiB are free. {FIX}"]),
        (512, []),
    ],
)
def test_run_command_reports_free_space_of_prefix(fake_host, free_mib, expected_lines):
    lines = get_failure_lines(fake_host, HostSettings("/small/sw"), "/small", free_mib)
    assert lines == ["micromamba ended with status 1:", "Write failed", *expected_lines]


def test_run_command_reports_free_space_of_scratch_directory(fake_host):
    lines = get_failure_lines(fake_host, HostSettings("/opt/sw", "/small/tmp"), "/small", 100)
    assert lines[2:] == [f"The disk of /small/tmp is nearly full: 100 MiB are free. {FIX}"]
