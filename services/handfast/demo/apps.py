"""An EMR and a billing app, as small as real ones can be: HTTP, a page, and SQLite."""

import json
import socket
import sqlite3
import threading
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from html import escape
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self, TypeAlias
from urllib.parse import parse_qsl, urlsplit

# Record number and patient id. The last is for qualification trials.
PATIENTS = [
    ("00123", "P-7001"),
    ("00124", "P-7002"),
    ("00125", "P-7003"),
    ("00126", "P-7004"),
    ("00999", "P-7999"),
]

Reply: TypeAlias = tuple[int, str] | None  # A status and a banner, or a dropped connection.
Behaviour: TypeAlias = Callable[[Callable[[], None]], Reply]  # It is handed the commit, to call or not.


def behaves(commit: Callable[[], None]) -> Reply:
    commit()
    return 200, "Saved"


def lies(commit: Callable[[], None]) -> Reply:
    return 200, "Saved"


def loses_its_reply(commit: Callable[[], None]) -> Reply:
    commit()
    return None


class App(ThreadingHTTPServer):
    """Lists one table at `/<table>`, saves to it on a POST there, and has a page at `/`."""

    request_queue_size = 512

    def __init__(self, title: str, database: Path, table: str, fields: tuple[str, ...], port: int) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.title, self.database, self.table, self.fields = title, database, table, fields
        self.behaviour: Behaviour = behaves
        self.saves_received: list[dict[str, Any]] = []
        self.url = f"http://127.0.0.1:{self.server_port}"
        self._writing = threading.Lock()

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def sql(self, query: str, *arguments: object) -> list[dict[str, Any]]:
        with closing(sqlite3.connect(self.database, timeout=30)) as db, db:
            db.row_factory = sqlite3.Row
            return [dict(row) for row in db.execute(query, arguments)]

    def records(self, **where: str) -> list[dict[str, Any]]:
        names = [name for name in self.fields if name in where]
        condition = " and ".join(["1", *(f"{name} = ?" for name in names)])
        return self.sql(f"select * from {self.table} where {condition}", *(where[name] for name in names))

    def save(self, record: Mapping[str, Any]) -> None:
        columns, marks = ", ".join(self.fields), ", ".join("?" * len(self.fields))
        with self._writing:
            self.sql(f"insert into {self.table} ({columns}) values ({marks})", *map(record.get, self.fields))


def emr(folder: Path, port: int = 0) -> App:
    app = App("EMR", folder / "emr.db", "referrals", ("patient_id", "number", "reason"), port)
    app.sql("pragma journal_mode = wal")
    app.sql("create table if not exists patients (id text primary key, mrn text)")
    app.sql("create table if not exists referrals (id integer primary key, patient_id, number, reason)")
    for mrn, patient_id in PATIENTS:
        app.sql("insert or ignore into patients values (?, ?)", patient_id, mrn)
    return app


def billing(folder: Path, port: int = 0) -> App:
    app = App("Billing", folder / "billing.db", "charges", ("patient_id", "reference", "amount"), port)
    app.sql("pragma journal_mode = wal")
    app.sql("create table if not exists accounts (id integer primary key, patient_id text unique)")
    app.sql("create table if not exists charges (id integer primary key, patient_id, reference, amount)")
    for _, patient_id in PATIENTS:
        app.sql("insert or ignore into accounts (patient_id) values (?)", patient_id)
    return app


class _Handler(BaseHTTPRequestHandler):
    server: App

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        if url.path == f"/{self.server.table}":
            items = self.server.records(**dict(parse_qsl(url.query)))
            self._send(200, "application/json", json.dumps({"items": items}))
        else:
            self._send_page(*((200, "") if url.path == "/" else (404, "No such page")))

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode(errors="replace")
        is_json = self.headers.get_content_type() == "application/json"
        try:
            record = dict(json.loads(body, parse_float=str) if is_json else parse_qsl(body))
        except (ValueError, TypeError):
            self._send_page(400, "Not a record")
            return
        if urlsplit(self.path).path != f"/{self.server.table}":
            self._send_page(404, "No such page")
            return
        self.server.saves_received.append(record)
        if reply := self.server.behaviour(lambda: self.server.save(record)):
            self._send_page(*reply)
        else:
            with suppress(OSError):
                self.connection.shutdown(socket.SHUT_RDWR)

    def _send_page(self, status: int, banner: str) -> None:
        app = self.server
        inputs = "".join(f"<p><label>{name} <input name={name}></label>" for name in app.fields)
        latest = app.sql(f"select * from {app.table} order by id desc limit 20")
        rows = "".join("<tr>" + "".join(f"<td>{escape(str(cell))}" for cell in row.values()) for row in latest)
        page = (
            f"<!doctype html><title>{app.title}</title><h1>{app.title}</h1>"
            f"<p role=status><strong>{escape(banner)}</strong>"
            f"<form method=post action=/{app.table}>{inputs}<p><button>Save</button></form>"
            f"<h2>Latest {app.table}</h2><table cellpadding=6>{rows}</table>"
        )
        self._send(status, "text/html; charset=utf-8", page)

    def _send(self, status: int, content_type: str, text: str) -> None:
        body = text.encode()
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass
