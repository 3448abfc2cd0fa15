"""Parses file modes in the notations of Ansible's own `mode` option."""

from __future__ import annotations

import os
import stat
from contextlib import suppress

from .errors import HostError

_NEW_FILE_MODE = stat.S_IFREG | 0o644
_PERMISSION_BITS = 0o7777


def parse_mode(mode: object, path: str) -> int:
    """Return the permission bits for `mode`: an integer, an octal string, or a symbolic string such as "u=rw,go=".

    A symbolic mode is relative to the regular file at `path`, or to 0644 if there is none.
    """
    with suppress(ValueError):
        bits = _parse_mode_string(mode, path) if isinstance(mode, str) else mode
        if isinstance(bits, int) and not isinstance(bits, bool) and 0 <= bits <= _PERMISSION_BITS:
            return bits
    raise HostError(f'Invalid mode {mode!r} for {path}: expected an octal mode such as "0750" or one like "u=rw,go=r".')


def _parse_mode_string(mode: str, path: str) -> int:
    with suppress(ValueError):
        return int(mode, 8)
    # Imported here: the commands that gpufleet installs on hosts include this file, and run without Ansible.
    from ansible.module_utils.basic import AnsibleModule

    is_regular_file = os.path.isfile(path) and not os.path.islink(path)
    file_status = os.stat(path) if is_regular_file else os.stat_result((_NEW_FILE_MODE, *[0] * 9))
    return int(AnsibleModule._symbolic_mode_to_octal(file_status, mode))
