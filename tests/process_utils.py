"""Starts, observes and stops processes and servers."""

import os
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import psutil

# These are below the ephemeral range, where an outgoing connection could take a port before its server.
_UNUSED_PORTS = iter(range(20_000 + os.getpid() % 100 * 100, 32_000))


def wait_until(condition, seconds=90):
    """Polls `condition` and returns its first truthy result. Fails after a timeout of `seconds`."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"condition was still false after {seconds} seconds"
        time.sleep(0.005)
    return result


def find_free_port():
    """Returns an unused loopback port that no earlier call returned, or raises `RuntimeError`."""
    for port in _UNUSED_PORTS:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise RuntimeError("no free loopback port below 32000")


def is_listening(port):
    """Returns whether a server accepts connections on the loopback `port`."""
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def start_process(arguments, **options):
    """Yields a `Popen` for `arguments` and `options`. On exit, kills the process and its descendants."""
    process = subprocess.Popen(list(map(str, arguments)), start_new_session=True, text=True, **options)
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for child in psutil.Process(process.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    child.kill()
        process.kill()
        process.wait()


def has_exited(process):
    """Returns whether the `psutil.Process` `process` no longer exists or is a zombie."""
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
