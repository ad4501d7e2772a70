"""Capabilities that save a referral in the `Hospital`, with a choice of action and of reads."""

import sqlite3
from contextlib import closing

import yaml

from handfast import api
from tests.support.hospital import PASSWORDS, mrn

API = {
    "kind": "http",
    "path": "/api/referrals",
    "json": {"patient_id": "{patient.id}", "number": "{number}", "reason": "{reason}"},
}
FORM = {
    "kind": "browser",
    "steps": [
        {"open": "/patients/{patient.id}/refer"},
        {"fill": {"[name=number]": "{number}", "[name=reason]": "{reason}"}},
        {"check": {"#mrn": "{mrn}"}},
    ],
    "save": "#save",
    "shown": "[role=status]",
}
NOTE = """
schema_version: handfast.capability/v1
name: note
system: diary
params: {number: text}
scope: "{number}"
timeout: 200
reads: {notes: {kind: sql, key: number, query: "select * from notes where number = :number"}}
action: {kind: sql, query: "insert into notes values (:number)"}
effects: {note: {read: notes, change: created, match: {number: "{number}"}}}
"""


def sql(query):
    return {"kind": "sql", "key": "id", "query": query}


PATIENT = {"patient": sql("select * from patients where mrn = :mrn")}
EVERY_TABLE = {
    **PATIENT,
    **{table: sql(f"select * from {table}") for table in ("patients", "referrals", "charges")},
}
SCOPED = {
    **PATIENT,
    **{table: sql(f"select * from {table} where patient_id = :patient.id") for table in ("referrals", "charges")},
}
REST = {**PATIENT, "referrals": {"kind": "rest", "key": "id", "path": "/api/referrals", "records": "items"}}


def signed_in(user):
    form = {"path": "/sign-in", "fill": {"#user": user, "#password": PASSWORDS[user]}, "click": "button"}
    return {"sandbox": False, "sign_in": form | {"ready": "#menu"}}


def install(deployment, hospital, name="refer", *, reads=SCOPED, action=API, **changes):
    """Admit the capability, and return a process of it and a second step, which notes its number in a diary."""
    retry_until_timeout = {"url": hospital.url, "timeout": 120}
    read = retry_until_timeout | {"database": f"sqlite:///{hospital.database}", "browser": signed_in("auditor")}
    emr = {"act": retry_until_timeout | {"browser": signed_in("clerk")}, "read": read}
    diary = {"database": "sqlite:///diary.db", "timeout": 120}
    deployment.configure(systems={"emr": emr, "diary": {"act": diary, "read": dict(diary)}})
    if not (deployment.folder / "note").exists():
        with closing(sqlite3.connect(deployment.folder / "diary.db")) as db:
            db.executescript("pragma journal_mode = wal; create table notes (number text primary key)")
        deployment.write("note/capability.yaml", NOTE)
        deployment.admit("note")
    expect = {"reason": "{reason}"} | (
        {} if reads["referrals"]["kind"] == "ui_readback" else {"patient_id": "{patient.id}"}
    )
    capability = {
        "schema_version": "handfast.capability/v1",
        "name": name,
        "system": "emr",
        "params": {"mrn": "text", "number": "text", "reason": "text"},
        **({"scope": "{mrn}"} if reads is SCOPED else {}),
        "timeout": 200,
        "settle": 0,
        "reads": reads,
        "identity": {"patient": {"mrn": "{mrn}"}},
        "action": action,
        "effects": {
            "referral": {"read": "referrals", "change": "created", "match": {"number": "{number}"}, "expect": expect}
        },
    }
    deployment.write(f"{name}/capability.yaml", yaml.safe_dump(capability | changes, sort_keys=False))
    deployment.admit(name)
    return deployment.join(f"{name}-process", [name, "note"], handoffs=[f"{name}.number=note.number"])


def params(patient_id=1, number="R-1", reason="knee"):
    return {"mrn": mrn(patient_id), "number": number, "reason": reason}


async def learn(deployment, session, *, action=API):
    """After `install`: a like process, whose check `learn` writes from the action and the patient that it names."""
    start = {
        "system": "emr",
        "params": {"mrn": "text", "number": "text", "reason": "text"},
        "timeout": 200,
        "settle": 0,
    }
    start |= {"reads": PATIENT, "identity": {"patient": {"mrn": "{mrn}"}}, "action": action}
    bundle = deployment.write("learned/capability.yaml", yaml.safe_dump(start, sort_keys=False)).parent
    learned = await api.learn(session, bundle, params(number="SAMPLE-1", reason="hip"))
    assert learned.confirmed, learned.reason
    deployment.admit("learned")
    return deployment.join("learned-process", ["learned", "note"], handoffs=["learned.number=note.number"])
