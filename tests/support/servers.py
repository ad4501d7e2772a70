"""The current release of `nats-server`. The product's own search finds 2.10, the oldest that it supports."""

import os
import platform
import signal
import subprocess
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import pytest

from handfast.services.nats.apt import archive_for, unpack_server
from handfast.services.nats.server_binary import find_server, is_usable
from tests.support.deployment import eventually
from tests.support.ports import free_port

SETTING = "HANDFAST_CURRENT_NATS_SERVER"


@cache
def current_nats_server() -> Path:
    """The one that SETTING names, or else Debian unstable's, which is unpacked into the user's cache once."""
    if named := os.environ.get(SETTING):
        return Path(named).absolute()
    cached = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "handfast" / "current" / "nats-server"
    if not is_usable(cached):
        release = platform.freedesktop_os_release() if platform.system() == "Linux" else {}
        archive = archive_for(release)
        if archive is None or release["ID"] != "debian":
            pytest.skip(
                f"only on Debian is a current nats-server fetched; name one, such as conda-forge's, in {SETTING}"
            )
        unpack_server(archive._replace(name="Debian unstable", suite="sid"), cached)
    return cached


@contextmanager
def plain_server(deployment, *, program=None, store=None, port=0, config=""):
    """An outside server with no rights, which the deployment then uses. Yields its process, with `.url`."""
    port = port or free_port()
    store = store or deployment.folder / "store"
    command = [
        program or find_server(),
        "-c",
        deployment.write("nats.conf", config + "\njetstream: enabled"),
        "-sd",
        store,
        "-a",
        "127.0.0.1",
        "-p",
        str(port),
    ]
    log = deployment.folder / "server.log"
    with log.open("wb") as output, subprocess.Popen(command, stderr=output) as server:
        try:
            eventually(lambda: "Server is ready" in log.read_text(), 300)
            server.url = f"nats://127.0.0.1:{port}"
            deployment.configure(nats=server.url)
            yield server
        finally:
            server.send_signal(signal.SIGCONT)
            server.terminate()
