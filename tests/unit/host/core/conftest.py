import json
import os

import pytest
from ansible.module_utils.testing import patch_module_args


@pytest.fixture(autouse=True)
def restore_umask():
    """`lock_prefix` sets the umask of the process."""
    os.umask(umask := os.umask(0o022))
    yield
    os.umask(umask)


@pytest.fixture
def call_module(capsys):
    """Return a function that calls a module's `main` in this process with `options`, and returns its result."""

    def call_module(main, check_mode=False, **options):
        # _ansible_no_log keeps the invocation out of this machine's syslog.
        arguments = {**options, "_ansible_check_mode": check_mode, "_ansible_no_log": True}
        with patch_module_args(arguments), pytest.raises(SystemExit) as raised:
            main()
        result = json.loads(capsys.readouterr().out)
        assert raised.value.code == int(result.get("failed", False))
        return result

    return call_module
