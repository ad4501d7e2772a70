"""Debian's MariaDB and PgBouncer, started on loopback."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pymysql

from tests.support.outside import call, running
from tests.support.ports import await_port, free_port

INVOICE_PARAMS = {
    "paid": False,
    "at": "2026-03-04T23:30:00-05:00",
    "due": "2026-04-03",
    "account": 9007199254740993,
    "total": "125.10",
}


def _program(name) -> str:
    found = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    assert found, f"{name} is not installed; run tests/install-programs"
    return found


@contextmanager
def mysql(*settings):
    """Yields the URL of an empty database: on MariaDB, or on the MySQL whose `mysqld` is $HANDFAST_MYSQLD."""
    with tempfile.TemporaryDirectory() as folder:
        port, start = free_port(), Path(folder, "start.sql")
        where = ["--no-defaults", f"--datadir={folder}/data", "--loose-innodb-log-file-size=4M"]
        where += ["--user=root"] * (os.geteuid() == 0)
        if program := os.environ.get("HANDFAST_MYSQLD"):
            call(program, *where, "--initialize-insecure")
            where.append("--mysqlx=off")
        else:
            program = _program("mariadbd")
            call(_program("mariadb-install-db"), *where, "--skip-test-db", "--force")
        start.write_text(
            "create database books character set utf8mb4;\n"
            "create user tests@'127.0.0.1';\n"
            "grant all on *.* to tests@'127.0.0.1' with grant option;\n"
        )
        listening = [f"--port={port}", "--bind-address=127.0.0.1", f"--socket={folder}/socket", "--skip-name-resolve"]
        quick = ["--innodb-flush-log-at-trx-commit=0", f"--init-file={start}", "--secure-file-priv="]
        with running(program, *where, *listening, *quick, *settings, stderr=subprocess.DEVNULL) as server:
            await_port(server, port)
            yield f"mysql://tests@127.0.0.1:{port}/books"


def mysql_link(url) -> pymysql.Connection:
    at = urlsplit(url)
    return pymysql.connect(host=at.hostname, port=at.port, user=at.username, database=at.path[1:])


def on_mysql(url, *statements):
    """The last statement's rows, by a connection of the test's own."""
    with mysql_link(url) as link:
        with link.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
            rows = list(cursor.fetchall())
        link.commit()
    return rows


def is_mariadb(url) -> bool:
    return "MariaDB" in on_mysql(url, "select version()")[0][0]


@contextmanager
def pgbouncer(url):
    """Yields the URL of the same database behind two shared sessions, pooled by transaction."""
    behind, port = urlsplit(url), free_port()
    user = "nobody" if os.geteuid() == 0 else None  # PgBouncer refuses to run as root.
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        Path(folder, "pgbouncer.ini").write_text(
            f"[databases]\n* = host={behind.hostname} port={behind.port} user={behind.username}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
            "pool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n"
        )
        with running(_program("pgbouncer"), "-q", "pgbouncer.ini", cwd=folder, user=user) as server:
            await_port(server, port)
            yield f"postgresql://{behind.username}@127.0.0.1:{port}{behind.path}"
