import signal
import time

import pytest
from ansible.errors import AnsibleConnectionFailure

from ansible_collections.gpufleet.stack.plugins.plugin_utils._ansible.watchdog import enforce_inactivity_timeout


@pytest.fixture
def previous_handler():
    def handle_signal(*_):
        raise AssertionError("The watchdog's signal reached the previous handler.")

    original_handler = signal.signal(signal.SIGUSR2, handle_signal)
    yield handle_signal
    signal.signal(signal.SIGUSR2, original_handler)


def test_inactive_block_is_interrupted_and_handler_is_restored(previous_handler):
    with pytest.raises(AnsibleConnectionFailure, match=r"for 0\.01 seconds"), enforce_inactivity_timeout(0.01):
        time.sleep(60)
    assert signal.getsignal(signal.SIGUSR2) is previous_handler


@pytest.mark.parametrize("timeout_seconds", [None, 60])
def test_active_block_completes_and_handler_is_restored(previous_handler, timeout_seconds):
    with enforce_inactivity_timeout(timeout_seconds) as report_activity:
        report_activity()
    assert signal.getsignal(signal.SIGUSR2) is previous_handler
