"""An app whose saves go wrong on request: pages behind a sign-in, a JSON API, and SQLite.

It imports nothing of Handfast's, so that what it says of its own tables is ground truth.
"""

import re
import sqlite3
import threading
from contextlib import closing, contextmanager
from html import escape

from tests.support.web import HANG_UP, Reply, Web

TABLES = ("patients", "referrals", "charges")
PASSWORDS = {"clerk": "clerks-password", "auditor": "auditors-password"}
SCENARIOS = {
    "clean": "A clean save",
    "reply_lost": "Committed, reply lost",
    "not_stored": "Success shown, nothing stored",
    "field_dropped": "A field dropped",
    "duplicate": "Saved twice",
    "wrong_patient": "The wrong patient",
    "overwrite": "Another record overwritten",
    "extra_charge": "An extra write to billing",
    "conflict": "Rejected with 409",
    "signed_out": "Signed out with 401",
}
BYSTANDER = 0  # A patient for whom no test runs anything.

_SCHEMA = """
    pragma journal_mode = wal;
    create table patients (id integer primary key, mrn text unique);
    create table referrals (id integer primary key, patient_id integer, number text, reason text, priority text);
    create table charges (id integer primary key, patient_id integer, amount text);
    create index referrals_of on referrals (patient_id);
    create index charges_of on charges (patient_id);
"""
_SIGN_IN = """<form method=post action=/sign-in><input id=user name=user><input id=password name=password>
<button>Sign in</button></form>"""


def mrn(patient_id):
    return f"{patient_id:05}"


class Hospital(Web):
    """Each patient starts with one earlier referral. `faults` maps a referral's number to a scenario."""

    def __init__(self, folder, patients=3):
        super().__init__(self._answer)
        self.database = folder / "hospital.db"
        self.faults = {}
        self.extra_html = ""
        self._writing = threading.Lock()
        with self.transaction() as db:
            db.executescript(_SCHEMA)
            db.executemany("insert into patients values (?, ?)", ((n, mrn(n)) for n in range(patients + 1)))
            db.execute("insert into referrals select null, id, 'OLD-' || id, 'earlier', 'routine' from patients")

    @contextmanager
    def transaction(self):
        with closing(sqlite3.connect(self.database, timeout=60)) as db, db:
            db.execute("pragma synchronous = off")
            db.row_factory = sqlite3.Row
            yield db

    def rows(self, query, *arguments):
        with self.transaction() as db:
            return [dict(row) for row in db.execute(query, arguments)]

    def dump(self):
        return {table: self.rows(f"select * from {table} order by id") for table in TABLES}

    def holds_just(self, before, **referral):
        """Whether the database is an earlier dump and this one referral, and otherwise the same."""
        now = self.dump()
        newest = now["referrals"].pop()
        return now == before and newest == {"id": newest["id"], "priority": "routine", **referral}

    @property
    def saves_received(self):
        return [request.fields for request in self.requests if request.method == "POST" and "refer" in request.path]

    def _answer(self, request):
        if request.path == "/api/referrals":
            if request.method == "POST":
                return self._save(request.fields)
            where = "where patient_id = ?" if request.query else ""
            return {"items": self.rows(f"select * from referrals {where}", *request.query.values())}
        if request.path == "/sign-in":
            if request.method == "POST" and PASSWORDS.get(user := request.fields["user"]) == request.fields["password"]:
                return Reply("", 303, {"Location": "/", "Set-Cookie": f"user={user}; HttpOnly"})
            return _SIGN_IN
        if request.headers.get("Cookie") not in [f"user={user}" for user in PASSWORDS]:
            return Reply("", 303, {"Location": "/sign-in"})
        if page := re.fullmatch(r"/patients/([0-9]+)(/refer)?", request.path):
            if request.method == "POST":
                return self._save(request.fields | {"patient_id": page[1]})
            return self.patient_page(int(page[1]), form=bool(page[2]))
        return "<nav id=menu>Hospital</nav>" if request.path == "/" else Reply("No such page", 404)

    def patient_page(self, patient_id, *, form):
        (patient,) = self.rows("select * from patients where id = ?", patient_id)
        heading = f"<h1>Patient <span id=mrn>{patient['mrn']}</span></h1>"
        if form:
            priorities = "<option value=routine>Routine<option value=urgent>Urgent"
            inputs = f"<input name=number><input name=reason><select name=priority>{priorities}</select>"
            return f"{heading}<form method=post>{inputs}<button id=save>Save</button></form>{self.extra_html}"
        rows = "".join(
            f"<tr data-id={row['id']}><td class=number>{escape(row['number'])}"
            f"<td class=reason>{escape(row['reason'] or '')}"
            for row in self.rows("select * from referrals where patient_id = ?", patient_id)
        )
        return f"{heading}<table id=referrals>{rows}</table>"

    def _save(self, fields):
        fault, patient_id = self.faults.get(fields["number"], "clean"), int(fields["patient_id"])
        if status := {"conflict": 409, "signed_out": 401}.get(fault):
            return Reply("<p role=status>Not saved", status)
        row = (
            BYSTANDER if fault == "wrong_patient" else patient_id,
            fields["number"],
            None if fault == "field_dropped" else fields["reason"],
            fields.get("priority", "routine"),
        )
        with self._writing, self.transaction() as db:
            for _ in range({"not_stored": 0, "duplicate": 2}.get(fault, 1)):
                db.execute("insert into referrals values (null, ?, ?, ?, ?)", row)
            if fault == "overwrite":
                db.execute("update referrals set reason = ? where number = ?", (fields["number"], f"OLD-{patient_id}"))
            if fault == "extra_charge":
                db.execute("insert into charges values (null, ?, '125.10')", (patient_id,))
        return HANG_UP if fault == "reply_lost" else "<p role=status>Saved"
