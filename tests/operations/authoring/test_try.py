"""`try` through the real services. Ground truth is the app's database."""

import asyncio
import json

import pytest

from handfast import api
from tests.support import referrals
from tests.support.checks import refused
from tests.support.deployment import eventually, outcomes
from tests.support.referrals import install, params
from tests.support.web import HANG_UP, Reply


def arguments(**given):
    return [f"--param={name}={value}" for name, value in params(**given).items()]


def edit(deployment, old, new):
    path = deployment.folder / "refer/capability.yaml"
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_it_shows_all_of_a_save_and_the_line_that_it_offers_confirms_the_same_reads(deployment, hospital):
    install(deployment, hospital)
    shown = deployment.cli("try", "refer", *arguments()).stdout
    for part in ('= {"id":1,"mrn":"00001"}', "referrals: 1 record before, 2 after", "POST /api/referrals", "Saved"):
        assert part in shown
    assert '{"patient_id":1,"number":"R-1","reason":"knee"}' in shown and "Confirmed." in shown

    hospital.faults["R-2"] = "extra_charge"
    tried = json.loads(deployment.cli("try", "refer", *arguments(number="R-2"), "--json", expect=1).stdout)
    (advice,) = tried["differences"]
    assert (tried["reason"]["code"], advice["place"]) == ("check.added", "effects")
    assert json.loads(deployment.cli("inbox", "--json").stdout) == []
    assert advice["line"] in deployment.cli("try", "refer", "--no-save", expect=1).stdout

    with (deployment.folder / "refer/capability.yaml").open("a") as file:
        file.write(f"  {advice['line']}\n")
    assert "Confirmed." in deployment.cli("try", "refer", "--no-save").stdout
    edit(deployment, "from charges where", "from charges where 1 = 0 and")
    assert "try.differs" in deployment.cli("try", "refer", "--no-save", expect=2).stderr
    assert [save["number"] for save in hospital.saves_received] == ["R-1", "R-2"]
    assert not any(
        b"knee" in path.read_bytes() for path in (deployment.data_dir / "tries").rglob("*") if path.is_file()
    )


@pytest.mark.parametrize(
    ("trigger", "place", "line"),
    [
        (
            "update referrals set reason = upper(reason) where id = new.id",
            "reads.referrals",
            "stored_as: {reason: caseless}",
        ),
        (
            "update referrals set number = lower(number) where id = new.id",
            "reads.referrals",
            "stored_as: {number: caseless}",
        ),
        ("update patients set seen = current_timestamp where id = new.patient_id", "reads.patient", "ignore: [seen]"),
        (
            "update patients set visits = visits + 1 where id = new.patient_id",
            "effects",
            'patient_updated: {read: patient, change: updated, match: {id: "{patient.id}"}, add: {visits: 1}}',
        ),
        ("update referrals set reason = null where id = new.id", None, None),
    ],
)
async def test_the_line_for_each_kind_of_difference(deployment, hospital, trigger, place, line):
    with hospital.transaction() as db:
        db.execute("alter table patients add column seen text")
        db.execute("alter table patients add column visits integer default 3")
        db.execute(f"create trigger extra after insert on referrals begin {trigger}; end")
    install(deployment, hospital)
    async with deployment.connect() as session:
        tried = await api.try_save(session, deployment.folder / "refer", params())
    assert not tried.confirmed
    assert (tried.differences[0].place, tried.differences[0].line) == (place, line)


CONTACT = """\
schema_version: handfast.capability/v2
name: contact
system: crm
params: {email: text, note: optional KIND}
settle: 0
reads:
  contacts:
    kind: rest
    key: id
    path: /contacts
    stored_as: {email: caseless}
action: {kind: http, path: /contacts, json: {email: "{email}", note: "{note}"}}
effects:
  contact: {read: contacts, change: created, match: {email: "{email}"}, expect: {note: "{note}"}}
"""


@pytest.mark.parametrize(
    ("kind", "given", "held", "rule"),
    [
        ("text", "", False, "false_for_empty"),
        ("text", "one\ntwo", "one\r\ntwo", "line_ends"),
        ("date", "2026-03-04", "/Date(1772582400000+0000)/", "{date: microsoft}"),
        ("decimal", "1250.10", "1,250.10", '{without: ","}'),
    ],
)
async def test_a_line_of_stored_as_keeps_the_rules_that_are_there(deployment, web, kind, given, held, rule):
    saved = [{"id": 1, "email": "ana@example.org", "note": held}]
    web.answer = lambda request: Reply(saved * any(each.method == "POST" for each in web.requests))
    deployment.configure(systems={"crm": {"act": {"url": web.url}, "read": {"url": web.url}}})
    path = deployment.write("contact/capability.yaml", CONTACT.replace("KIND", kind))
    async with deployment.connect() as session:
        (advice,) = (await api.try_save(session, path.parent, {"email": "Ana@example.org", "note": given})).differences
        assert advice.line == f"stored_as: {{email: caseless, note: {rule}}}"
        path.write_text(path.read_text().replace("stored_as: {email: caseless}", advice.line))
        assert (await api.try_again(session, path.parent)).confirmed


async def test_a_failed_try_frees_its_scope_and_production_refuses_one(deployment, hospital):
    process, bundle = install(deployment, hospital), deployment.folder / "refer"
    hospital.faults = {"R-1": "not_stored", "R-2": "conflict", "R-3": "duplicate"}
    async with deployment.connect() as session:
        with refused("try.no_reads"):
            await api.try_again(session, bundle)
        tries = [await api.try_save(session, bundle, params(number=number)) for number in hospital.faults]
        stranger = await api.try_save(session, bundle, params(patient_id=99))
        assert [each.reason.code for each in tries] == ["check.missing", "check.missing", "check.duplicate"]
        assert (stranger.reason.code, stranger.request) == ("identity.not_found", ())
        assert await api.inbox(session) == []
        assert (await api.run(session, process, params(number="R-4"))).outcome == "VERIFIED"
        await api.export(session, deployment.folder / "log.jsonl")
    totals = deployment.cli("replay", "log.jsonl", "--trust", deployment.trust).stdout
    assert "Not confirmed (RECONCILIATION_REQUIRED): 3, of which qualification trials: 3" in totals
    deployment.configure(production=True)
    async with deployment.connect() as session:
        for command in (api.try_save, api.learn):
            with refused("site.not_admitted", "production"):
                await command(session, bundle, params(number="R-5"))
    assert len(hospital.saves_received) == 4


@pytest.mark.parametrize("reply", [HANG_UP, Reply("", 504), Reply("", 202)], ids=["none", "504", "202"])
async def test_a_try_that_may_still_land_confirms_no_run_and_is_closed_once_it_has(deployment, hospital, reply):
    process, bundle, behave = install(deployment, hospital), deployment.folder / "refer", hospital.answer
    hospital.answer = lambda request: reply
    async with deployment.connect() as session:
        tried = await api.try_save(session, bundle, params())
        assert f"handfast reconcile {tried.run_id} refer" in tried.notes[0]
        assert outcomes(await api.run(session, process, params()))[0] == ("HALTED_BEFORE_EFFECT", "scope.unreconciled")
        hospital.answer = behave
        assert (await api.try_save(session, bundle, params(number="R-2"))).reason.code == "scope.unreconciled"
        behave(hospital.requests[0])
        assert (await api.try_save(session, bundle, params(number="R-2"))).confirmed
        assert tried.run_id not in [status.run_id for status in await api.inbox(session)]


@pytest.mark.slow
@pytest.mark.parametrize("signal", ["terminate", "kill"])
def test_a_trial_of_a_command_that_was_stopped_is_closed(deployment, hospital, signal):
    process = install(deployment, hospital, reads=referrals.SCOPED, settle=4)
    hospital.faults["R-1"] = "not_stored"
    trying = deployment.start("try", "refer", *arguments())

    async def has_replied():
        async with deployment.connect() as session:
            return any(status.steps[0].action for status in await api.statuses(session))

    eventually(lambda: hospital.saves_received and asyncio.run(has_replied()))
    getattr(trying, signal)()
    trying.wait()
    if signal == "kill":
        deployment.cli("try", "refer", *arguments(patient_id=2, number="R-2"))
    deployment.cli("run", process, *arguments(number="R-3"))
    assert json.loads(deployment.cli("inbox", "--json").stdout) == []


async def test_a_failed_qualification_trial_is_closed_once_its_save_has_shown(deployment, hospital):
    process, behave = install(deployment, hospital), hospital.answer
    hospital.answer = lambda request: (behave(request), HANG_UP)[1]
    hospital.faults["R-1"] = "field_dropped"
    cases = [
        {"name": "normal", "expect": "verified", "params": params()},
        {"name": "nobody", "expect": "halted", "params": params(99)},
    ]
    path = deployment.write("cases.yaml", json.dumps({"cases": cases}))
    async with deployment.connect() as session:
        result = await api.qualify(session, deployment.folder / "refer", path, deployment.folder / "new.json")
        assert [trial.code for trial in result.trials] == ["check.wrong"]
        assert await api.inbox(session) == []
        assert (await api.run(session, process, params(number="R-2"))).outcome == "VERIFIED"


async def test_a_look_up_needs_only_read_and_a_fact_that_never_has_a_value_is_pointed_out(shop, caplog):
    shop.configure(systems={"shop": {"read": {"url": shop.app.url}}})
    shop.edit("account", "account.tier", "account.teir")
    cases = """cases:
      - {name: known, expect: verified, params: {account_no: A-1}}
      - {name: unknown, expect: halted, params: {account_no: A-0}}"""
    async with shop.connect() as session:
        tried = await api.try_save(session, shop.folder / "account", {"account_no": "A-1"})
        result = await api.qualify(
            session, shop.folder / "account", shop.write("c.yaml", cases), shop.folder / "a.json"
        )
    (read,), (note,) = tried.reads, tried.notes
    assert tried.found and '"tier":"gold"' in read.records[0]
    assert note.startswith("No value was seen for account.teir.")
    assert result.admission_id and f"Warning: {note}" in caplog.messages
