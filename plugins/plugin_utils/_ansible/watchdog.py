"""Interrupts a task whose host has stopped responding. A task's own timeout would also end a healthy, long build."""

import queue
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Literal

from ansible.errors import AnsibleConnectionFailure

_SIGNAL = signal.SIGUSR2  # the task's own timeout uses SIGALRM


class _InactivityTimeout(BaseException):
    """Not an Exception, after which the SSH connection would retry."""


@contextmanager
def enforce_inactivity_timeout(timeout_seconds: float | None) -> Iterator[Callable[[], None]]:
    """Interrupt the block unless any thread calls the yielded function at least every `timeout_seconds`."""
    events: queue.SimpleQueue[Literal["active", "finished"]] = queue.SimpleQueue()
    blocked_thread_id = threading.get_ident()

    def watch_events() -> None:
        while True:
            try:
                if events.get(timeout=timeout_seconds) == "finished":
                    return
            except queue.Empty:
                signal.pthread_kill(blocked_thread_id, _SIGNAL)

    def raise_timeout(*_: object) -> None:
        raise _InactivityTimeout

    previous_handler = signal.signal(_SIGNAL, raise_timeout)
    watcher = threading.Thread(target=watch_events, daemon=True)
    watcher.start()
    try:
        yield partial(events.put, "active")
    except _InactivityTimeout:
        raise AnsibleConnectionFailure(
            f"The host, or its prefix's file system, has not answered for {timeout_seconds} seconds. "
            "Once it does, the next run completes the work."
        ) from None
    finally:
        signal.signal(_SIGNAL, signal.SIG_IGN)  # until the watcher has ended: the default action kills the process
        events.put("finished")
        watcher.join()
        signal.signal(_SIGNAL, previous_handler)
