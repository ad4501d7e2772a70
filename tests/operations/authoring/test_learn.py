"""`learn` through the real services, on a database and on an API."""

import json
import sys

import pytest
import yaml

from handfast import api
from handfast.services.verifier import whole_database
from tests.support.checks import refused
from tests.support.web import Reply

REFER = """\
# Refer a patient.
schema_version: handfast.capability/v2
name:    refer      # Lined up by hand.
system:  emr
params: { mrn: text, number: text, reason: text }
settle: 0

reads:
    # The action needs the id.
    patient: {kind: sql, key: id, query: "select * from patients where mrn = :mrn"}

identity:
    patient: {mrn: "{mrn}"}

action:
    kind: http
    path: /api/referrals
    json: {patient_id: "{patient.id}", number: "{number}", reason: "{reason}"}
"""


@pytest.fixture
def emr(deployment, hospital):
    sides = {"act": {"url": hospital.url}, "read": {"database": f"sqlite:///{hospital.database}"}}
    deployment.configure(systems={"emr": sides})
    return deployment.write("refer/capability.yaml", REFER)


def learning(number, mrn="00001", reason="knee"):
    return ["learn", "refer", f"--param=mrn={mrn}", f"--param=number={number}", f"--param=reason={reason}"]


def holds_in_order(lines, text):
    remaining = iter(text.splitlines())
    return all(line in remaining for line in lines.splitlines())


def test_it_makes_one_save_keeps_the_authors_lines_and_shows_the_change(deployment, hospital, emr):
    assert "--yes" in deployment.cli(*learning("R-1"), expect=2).stderr
    assert hospital.saves_received == []
    shown = deployment.cli(*learning("R-1"), "--yes").stdout
    assert len(hospital.saves_received) == 1 and holds_in_order(REFER, emr.read_text())
    added = [line for line in emr.read_text().splitlines() if line not in REFER.splitlines()]
    assert added and all(f"+{line}" in shown.splitlines() for line in added)
    assert [path.name for path in emr.parent.iterdir()] == ["capability.yaml"]
    assert json.loads(deployment.cli("inbox", "--json").stdout) == []
    listed = deployment.cli("status").stdout
    assert "refer (trial): Not confirmed (RECONCILIATION_REQUIRED), since closed" in listed
    assert "Check the record" not in deployment.cli("status", listed.split()[0]).stdout

    emr.write_text(emr.read_text().replace("from charges where", "from charges where amount != '0' and"))
    again = json.loads(deployment.cli(*learning("R-2", "00002", "hip"), "--yes", "--json").stdout)
    written = yaml.safe_load(emr.read_text())
    assert (again["samples"], written["scope"], list(written["effects"])) == (2, "{mrn}", ["referral"])
    assert "amount != '0'" in written["reads"]["charges"]["query"] and len(written["reads"]) == 3
    assert "`priority`" in shown and not any("priority" in doubt for doubt in again["doubts"])
    deployment.cli("try", *learning("R-3")[1:])


async def test_nothing_is_written_or_held_after_a_save_that_fails(deployment, hospital, emr, monkeypatch):
    hospital.faults = {"R-1": "conflict", "R-2": "not_stored"}
    deployment.configure(
        systems={"emr": yaml.safe_load(deployment.config.read_text())["systems"]["emr"] | {"bundles": "refer"}}
    )
    given = {"mrn": "00001", "reason": "knee"}
    async with deployment.connect() as session:
        ended = [await api.learn(session, emr.parent, given | {"number": number}) for number in hospital.faults]
        assert [(each.written, each.reason.code) for each in ended] == [
            (False, "learn.save_failed"),
            (False, "learn.no_change"),
        ]
        assert (emr.read_text(), await api.inbox(session)) == (REFER, [])
        with refused("identity.not_found"):
            await api.learn(session, emr.parent, given | {"number": "R-3", "mrn": "99999"})
        with hospital.transaction() as db:
            db.executemany("insert into charges values (null, 0, '1')", [()] * 50)
        monkeypatch.setattr(whole_database, "MAX_ROWS", 40)
        with refused("learn.too_large", "charges"):
            await api.learn(session, emr.parent, given | {"number": "R-3"})
        assert len(hospital.saves_received) == 2
        learned = await api.learn(session, emr.parent, given | {"number": "R-3"}, skip=["charges"])
    assert learned.confirmed and "Unsure: `charges` was not looked at" in emr.read_text()


TICKET = """\
params: {account: text, number: text, amount: decimal}
settle: 0
reads:
  account: {kind: rest, path: "/accounts/{account}"}
  invoices:
    kind: rest
    path: /invoices
    params: {account: "{account}"}
action: {kind: http, path: /invoices, json: {account: "{account}", number: "{number}", amount: "{amount.text}"}}
"""
WRAPPERS = {
    "bare": lambda rows: rows,
    "wrapped": lambda rows: {"success": True, "request_id": f"r{len(rows)}", "warnings": [], "data": {"items": rows}},
    "left out": lambda rows: {"status": "ok", "took": len(rows), **({"invoices": rows} if rows else {})},
    "404": lambda rows: {"results": rows, "count": len(rows), "next": None} if rows else Reply({"detail": "None"}, 404),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
async def test_with_rest_reads_it_writes_their_layout_and_the_effects(deployment, web, wrapper):
    invoices, owed, fault = [], {"AC-1": 10, "AC-2": 0}, {}

    def answer(request):
        if request.method == "POST":
            number = len(invoices) + 1
            invoices.append(
                {"uuid": f"i{number}", "serial": f"INV-{number:04}", "state": "open"} | request.fields | fault
            )
            owed[request.fields["account"]] += int(request.fields["amount"])
            return {}
        if request.path == "/invoices":
            return WRAPPERS[wrapper]([row for row in invoices if row["account"] == request.query["account"]])
        code = request.path.rpartition("/")[2]
        return {"data": {"id": code, "owed": owed[code], "tags": []}} if code in owed else Reply({}, 404)

    web.answer = answer
    deployment.configure(systems={"billing": {"act": {"url": web.url}, "read": {"url": web.url}}})
    path = deployment.write("invoice/capability.yaml", TICKET)
    async with deployment.connect() as session:
        learned = await api.learn(session, path.parent, {"account": "AC-1", "number": "N-1", "amount": "125"})
        print(path.read_text())
        written = yaml.safe_load(path.read_text())
        assert learned.confirmed and (written["scope"], written["identity"]) == (
            "{account}",
            {"account": {"id": "{account}"}},
        )
        assert written["effects"]["account_updated"]["add"] == {"owed": "{amount}"}
        if wrapper == "wrapped":
            assert written["reads"]["invoices"]["envelope"] == {"success": True, "request_id": "any"}
        right = await api.try_save(session, path.parent, {"account": "AC-2", "number": "N-2", "amount": "7"})
        assert right.confirmed and right.facts["invoice_serial"] == "INV-0002"
        stranger = await api.try_save(session, path.parent, {"account": "AC-9", "number": "N-3", "amount": "7"})
        assert stranger.reason.code == "identity.not_found"
        fault["amount"] = "8"
        wrong = await api.try_save(session, path.parent, {"account": "AC-2", "number": "N-3", "amount": "7"})
        assert wrong.reason.code == "check.wrong"


FILE_IT = """
import hashlib, pathlib, sqlite3, sys
database, mrn, scan = sys.argv[1:]
with sqlite3.connect(database) as db:
    digest = hashlib.sha256(pathlib.Path(scan).read_bytes()).hexdigest()
    db.execute("insert into referrals (patient_id, reason) select id, ? from patients where mrn = ?", (digest, mrn))
"""


async def test_a_command_that_files_a_scan_is_learned_and_judged_again_by_the_files_digest(deployment, hospital, emr):
    argv = [sys.executable, "file_it.py", str(hospital.database), "{mrn}", "{scan.path}"]
    start = {"params": {"mrn": "text", "scan": "file"}, "settle": 0, "action": {"kind": "command", "argv": argv}}
    path = deployment.write("scan/capability.yaml", yaml.safe_dump(start))
    deployment.write("scan/file_it.py", FILE_IT)
    one, other = (str(deployment.write(f"{name}.txt", name)) for name in ("one", "other"))
    async with deployment.connect() as session:
        assert (await api.learn(session, path.parent, {"mrn": "00001", "scan": one})).confirmed
        assert yaml.safe_load(path.read_text())["effects"]["referral"]["match"]["reason"] == "{scan}"
        assert (await api.try_save(session, path.parent, {"mrn": "00002", "scan": other})).confirmed
        assert (await api.try_again(session, path.parent)).confirmed


@pytest.mark.slow
def test_it_shows_an_indented_reply_on_one_line_and_says_what_to_do_about_inner_fields(deployment, web):
    issues = []

    def answer(request):
        if request.method == "POST":
            issues.append({"id": "1", "status": {"id": "7", "name": "unread"}} | request.fields)
            return Reply(json.dumps({"data": {"id": "1"}}, indent=4).encode(), 201)
        return issues

    web.answer = answer
    deployment.configure(systems={"tracker": {"act": {"url": web.url}, "read": {"url": web.url}}})
    (deployment.folder / "issue").mkdir()
    (deployment.folder / "issue/capability.yaml").write_text(
        "params: {title: text}\n"
        "reads: {issues: {kind: rest, path: /issues}}\n"
        "action: {kind: http, path: /issues, json: {title: '{title}'}}\n"
    )
    shown = deployment.cli("learn", "issue", "--yes", "--param=title=Cracked screen").stdout
    assert '  { "data": { "id": "1" } }\n' in shown
    assert "in `status`, only what `match` or `expect` names is checked" in shown
