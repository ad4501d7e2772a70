"""Starts `handfast` commands. Each is a process of its own, with its own streams, environment, signals and exit code.

Importing the product costs several times what most commands do, so they are forked from a server that has done it.
Another release or another clock has a server of its own. A command gets a new interpreter if anything else in its
environment would change how one starts, or if it sets FRESH.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path

HANDFAST = [sys.executable, "-m", "handfast.cli"]
FRESH = "HANDFAST_TESTS_FRESH"

_READ_AT_START = ("PYTHON", "LD_", "LANG", "LC_", "TZ")
_OF_A_SERVER = ("PYTHONPATH", "LD_PRELOAD", "FAKETIME", "DONT_FAKE_MONOTONIC")
_ENVIRONMENT = dict(os.environ)
_asking = threading.Lock()


class Forked:
    """As much of `subprocess.Popen` as tests use."""

    def __init__(self, arguments, folder, environment, streams):
        self.args, self.returncode = arguments, None
        self._ended = threading.Event()
        line, theirs = socket.socketpair()
        with theirs, _asking:
            server = _server(**{name: environment[name] for name in _OF_A_SERVER if name in environment})
            socket.send_fds(server, [b"!"], [*streams, theirs.fileno()])
        request = {"arguments": arguments, "folder": str(folder), "environment": environment}
        line.sendall(json.dumps(request).encode() + b"\n")
        self.pid = _number_from(line)
        threading.Thread(target=self._await_end, args=[line], daemon=True).start()

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        if not self._ended.wait(timeout):
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def _await_end(self, line):
        with line:
            self.returncode = _number_from(line)
        self._ended.set()


Process = Forked | subprocess.Popen


def start(arguments, folder, environment, *, stdin=None, stdout, stderr) -> Process:
    """Each stream is a file or a descriptor."""
    arguments = list(map(str, arguments))
    with Path(os.devnull).open() as nothing:
        streams = [each if isinstance(each, int) else each.fileno() for each in (stdin or nothing, stdout, stderr)]
        if FRESH not in environment and _read_at_start(environment) == _read_at_start(_ENVIRONMENT):
            return Forked(arguments, folder, environment, streams)
        return subprocess.Popen(
            [*HANDFAST, *arguments],
            cwd=folder,
            env=environment,
            **dict(zip(("stdin", "stdout", "stderr"), streams, strict=True)),
            # Under a shell's `&`, children would inherit an ignored SIGINT.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )


def run(arguments, folder, environment, timeout=200) -> subprocess.CompletedProcess:
    (printed, stdout), (complained, stderr) = os.pipe(), os.pipe()
    with os.fdopen(stdout, "w"), os.fdopen(stderr, "w"):
        process = start(arguments, folder, environment, stdout=stdout, stderr=stderr)
    with os.fdopen(printed) as out, os.fdopen(complained) as err, ThreadPoolExecutor() as readers:
        texts = readers.map(lambda pipe: pipe.read(), (out, err))
        try:
            return subprocess.CompletedProcess(process.args, process.wait(timeout), *texts)
        finally:
            process.kill()


def _read_at_start(environment):
    names = (name for name in environment if name.startswith(_READ_AT_START) and name not in _OF_A_SERVER)
    return {name: environment[name] for name in names}


def _number_from(line):
    number = line.recv(11, socket.MSG_WAITALL)
    assert number, "the fork server ended; the test that started it shows its error"
    return int(number)


@cache
def _server(**variables) -> socket.socket:
    """It ends when this process does."""
    ours, theirs = socket.socketpair()
    with theirs:
        argv = [sys.executable, "-P", str(Path(__file__).with_name("fork_server.py"))]
        streams = [(os.POSIX_SPAWN_DUP2, theirs.fileno(), 0), (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
        inherited = {name: value for name, value in _ENVIRONMENT.items() if name not in _OF_A_SERVER}
        os.posix_spawn(sys.executable, argv, inherited | variables, file_actions=streams)
    return ours
