"""Gitea, from conda-forge."""

import getpass
import os
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import httpx

from tests.support.deployment import eventually
from tests.support.outside import call, from_conda_forge, running
from tests.support.ports import free_port

ADMIN = ("clerk", "only-for-tests")

# Everything by which it would call another host is off.
_SETTINGS = """\
RUN_USER = {user}
I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
WORK_PATH = {folder}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = postgres
HOST = {database.hostname}:{database.port}
USER = {database.username}
NAME = {name}
MAX_OPEN_CONNS = 40
MAX_IDLE_CONNS = 40
CONN_MAX_LIFETIME = 0
[security]
INSTALL_LOCK = true
DISABLE_WEBHOOKS = true
[indexer]
ISSUE_INDEXER_TYPE = db
[cron.update_checker]
ENABLED = false
[repository]
DISABLE_MIGRATIONS = true
[mirror]
ENABLED = false
[actions]
ENABLED = false
[log]
LEVEL = Error
"""


@contextmanager
def gitea(database):
    """Yields the URL of a Gitea on that empty PostgreSQL database, whose one user is `ADMIN`."""
    program, port, address = from_conda_forge("gitea=1.25.5", "gitea"), free_port(), urlsplit(database)
    with tempfile.TemporaryDirectory() as folder:
        config, url = Path(folder, "app.ini"), f"http://127.0.0.1:{port}"
        places = {"folder": folder, "port": port, "database": address, "name": address.path[1:]}
        config.write_text(_SETTINGS.format(user=getpass.getuser(), **places))
        command = [program, "--config", config]
        options = {"cwd": folder, "env": os.environ | {"HOME": folder, "USER": getpass.getuser()}}
        with running(*command, "web", stdout=subprocess.DEVNULL, **options) as server:

            def answers():
                assert server.poll() is None
                with suppress(httpx.TransportError):
                    return client.get("/api/healthz").is_success

            with httpx.Client(base_url=url, trust_env=False) as client:
                eventually(answers, timeout=200)
            account = [f"--username={ADMIN[0]}", f"--password={ADMIN[1]}", "--email=clerk@example.org"]
            call(*command, "admin", "user", "create", "--admin", "--must-change-password=false", *account, **options)
            yield url
