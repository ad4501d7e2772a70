"""Ports for servers that must be told one before they start, and for addresses at which nothing may answer."""

import fcntl
import os
import socket
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from tests.support.deployment import eventually

# The kernel hands out ports from 32768 up, so no other listener or connection is given one of these.
_untried = iter(range(12_000, 32_000))


@cache
def _reservations() -> int:
    return os.open(Path(tempfile.gettempdir(), f"handfast-tests-{os.getuid()}.ports"), os.O_WRONLY | os.O_CREAT, 0o600)


def free_port() -> int:
    """Ours until this process ends, however long its server takes to start or stays down."""
    for port in _untried:
        with suppress(OSError):
            fcntl.lockf(_reservations(), fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)  # One byte for each port.
            socket.create_server(("127.0.0.1", port)).close()
            return port
    raise AssertionError("no free ports")


def await_port(server, port):
    def listens():
        assert server.poll() is None, f"{server.args[0]} ended with {server.returncode} before it listened"
        with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
            return True

    eventually(listens, timeout=200)
