"""Checks the free space and inodes of the file systems that the stack writes to."""

from __future__ import annotations

from collections.abc import Iterator

from .checks import Check
from .context import DiagnosticContext

_CHECKED_DIRECTORIES = ("/", "/boot", "/tmp", "/var", "/var/tmp", "/var/lib/docker", "/home", "/dev/shm")
_DF_OUTPUT_OPTION = "--output=fstype,size,avail,itotal,iavail,target"
_READ_ONLY_FILE_SYSTEMS = ("squashfs", "erofs", "iso9660", "fuse")  # CVMFS has the type "fuse"
# A threshold applies if the free space is below both its fraction of the size and its number of bytes.
_FAILURE_FRACTION, _FAILURE_BYTES = 0.01, 10**9
_WARNING_FRACTION, _WARNING_BYTES = 0.05, 50 * 10**9


def check_disks(context: DiagnosticContext) -> Iterator[Check]:
    """Check each file system of `context` with its own df process, since a failed file server blocks the caller."""
    rows = {}
    directories = (*_CHECKED_DIRECTORIES, context.config.prefix, context.host.settings.scratch_directory)
    for directory in filter(None, directories):
        result = context.run_command("df", "--block-size=1", _DF_OUTPUT_OPTION, "--", directory)
        if result.is_timed_out:
            fix = "Repair its server, or unmount it."
            yield Check("failed", f"The file system of {directory} does not respond.", fix)
        elif result.exit_status == 0:
            row = result.stdout.splitlines()[-1]
            rows[row.split(None, 5)[5]] = row
    problems = [problem for row in rows.values() if (problem := evaluate_disk_usage(row))]
    if not rows:
        yield Check("unchecked", "df failed for every directory.")
    elif not problems:
        yield Check("passed", f"There is enough free space on {', '.join(rows)}.")
    yield from problems


def evaluate_disk_usage(row: str) -> Check | None:
    """Return a failure or a warning if the df `row` shows too little free space or too few inodes, or else None."""
    file_system_type, *numbers, mount_point = row.split(None, 5)
    size, free_bytes, inodes, free_inodes = (int(number) if number.isdigit() else 0 for number in numbers)
    if file_system_type in _READ_ONLY_FILE_SYSTEMS or not size:
        return None
    fix = f"`du -xh --max-depth=2 {mount_point}` shows the usage. `gpufleet prune` removes old generations."
    usage = f"{free_bytes / 1e9:.1f} of {size / 1e9:.1f} GB are free"
    if free_bytes < min(size * _FAILURE_FRACTION, _FAILURE_BYTES):
        return Check("failed", f"{mount_point} is full: {usage}.", fix)
    if free_inodes < min(inodes * _FAILURE_FRACTION, 1000):
        fix = f"`du -x --inodes {mount_point}` shows the usage."
        return Check("failed", f"{mount_point} has run out of inodes.", fix)
    if free_bytes < min(size * _WARNING_FRACTION, _WARNING_BYTES):
        return Check("warning", f"{mount_point} is nearly full: {usage}.", fix)
    return None
