"""Lets long-running loops tell a supervisor that this process is making progress."""

import time
from collections.abc import Callable

HEARTBEAT_INTERVAL_SECONDS = 0.25
DEFAULT_WORKER_TIMEOUT_SECONDS = 900.0
"""Each read and each batch sends a heartbeat, so the longest interval is the download of an encoder."""

_listener: Callable[[], None] | None = None
_last_heartbeat_time = 0.0


def set_heartbeat_listener(listener: Callable[[], None] | None) -> None:
    """Makes `send_heartbeat` call `listener`, in every thread of this process."""
    global _listener
    _listener = listener


def has_heartbeat_listener() -> bool:
    """Returns whether a listener is set in this process."""
    return _listener is not None


def send_heartbeat() -> None:
    """Calls the listener, if there is one, at most once in `HEARTBEAT_INTERVAL_SECONDS`."""
    global _last_heartbeat_time
    listener = _listener
    if not listener:
        return
    now = time.monotonic()
    if now - _last_heartbeat_time > HEARTBEAT_INTERVAL_SECONDS:
        _last_heartbeat_time = now
        listener()
