"""A command at a real pseudo-terminal."""

import os
import pty
import threading
from contextlib import suppress

from tests.support import commands
from tests.support.deployment import eventually


class Terminal:
    def __init__(self, deployment, *arguments):
        self._ours, theirs = pty.openpty()
        self._shown, self._read = b"", 0
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        env = deployment.env | {"TERM": "xterm", "COLUMNS": "160"}
        self._process = commands.start(arguments, deployment.folder, env, **streams)
        os.close(theirs)
        self._reader = threading.Thread(target=self._keep_reading, daemon=True)
        self._reader.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        self._reader.join(30)
        os.close(self._ours)

    def until(self, text):
        """What was shown since the last call, up to this text."""
        end = eventually(lambda: self._shown.find(text.encode(), self._read) + 1) + len(text.encode()) - 1
        shown, self._read = self._shown[self._read : end], end
        return shown.decode()

    def type(self, line):
        os.write(self._ours, f"{line}\n".encode())

    def exit_code(self):
        return self._process.wait(60)

    def _keep_reading(self):
        with suppress(OSError):
            while data := os.read(self._ours, 4096):
                self._shown += data
