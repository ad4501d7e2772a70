"""The `browser` action and the `ui_readback` read, in Chromium."""

import asyncio
import threading

import pytest
import yaml

from handfast import api
from handfast.contracts.refusal import Transient
from handfast.operations.session import find_run
from handfast.services.executor.browser import BrowserSender
from tests.support import referrals
from tests.support.checks import access, ids, read, refused, send
from tests.support.deployment import eventually
from tests.support.web import HANG_UP, Reply

PARAMS = {"mrn": "00001", "number": "R-1", "reason": "<b>knee</b> \"'", "priority": "urgent"}
STEPS = [
    {"open": "/patients/1/refer"},
    {"fill": {"[name=number]": "{number}", "[name=reason]": "{reason}"}},
    {"select": {"[name=priority]": "{priority}"}},
    {"check": {"#mrn": "{mrn}"}},
]
SCREEN = {
    "kind": "ui_readback",
    "key": "id",
    "path": "/patients/{patient.id}",
    "ready": "#referrals",
    "rows": "#referrals tr",
    "fields": {"id": "@data-id", "number": ".number", "reason": ".reason"},
}


def form(**changes):
    action = referrals.FORM | {"steps": STEPS} | changes
    return yaml.safe_dump({"params": dict.fromkeys(PARAMS, "text"), "timeout": 200, "action": action})


@pytest.fixture
async def clerk(hospital):
    sender = BrowserSender(access(url=hospital.url, browser=referrals.signed_in("clerk"), headers={"X-Key": "secret"}))

    async def save(params=PARAMS, between=None, **changes):
        return await send(sender, form(**changes), params, between=between)

    yield save
    await sender.aclose()


async def test_a_form_is_saved_once_and_only_after_the_claim_even_if_the_reply_is_lost(hospital, clerk):
    async def nothing_yet():
        assert hospital.saves_received == []

    report = await clerk(between=nothing_yet)
    assert (report.status, report.detail, report.screen_rank) == ("replied", "Saved", 4)
    hospital.faults["R-2"] = "reply_lost"
    report = await clerk(PARAMS | {"number": "R-2"}, reopen="/patients/1", shown="#referrals")
    assert (report.status, report.screen_rank, "R-2" in report.detail) == ("unanswered", 3, True)
    assert hospital.rows("select number, reason, priority from referrals where number like 'R-%'") == [
        {"number": number, "reason": PARAMS["reason"], "priority": "urgent"} for number in ("R-1", "R-2")
    ]


@pytest.mark.slow
async def test_a_page_that_changes_patient_during_the_claim_is_not_saved(hospital):
    claimed, behave = threading.Event(), hospital.answer
    hospital.extra_html = """<script>
    (async function poll() { mrn.innerText = await (await fetch("/who")).text(); setTimeout(poll, 1500) })()
    </script>"""
    hospital.answer = lambda request: f"0000{1 + claimed.is_set()}" if request.path == "/who" else behave(request)

    async def switch_patient():
        claimed.set()
        asked = len(hospital.requests)
        await asyncio.to_thread(eventually, lambda: len(hospital.requests) > asked + 1)

    sender = BrowserSender(access(url=hospital.url, browser=referrals.signed_in("clerk"), timeout=15))
    report = await send(sender, form(), PARAMS, between=switch_patient)
    await sender.aclose()
    assert (report.status, hospital.saves_received) == ("failed", [])


@pytest.mark.slow
async def test_nothing_is_saved_with_another_patient_on_screen(hospital):
    sender = BrowserSender(access(url=hospital.url, browser=referrals.signed_in("clerk"), timeout=15))
    with refused("browser.wrong_record", "#mrn") as caught:
        await send(sender, form(), PARAMS | {"mrn": "00002"})
    await sender.aclose()
    assert "0000" not in str(caught.value) and hospital.saves_received == []


@pytest.mark.slow
async def test_a_page_that_misbehaves_stops_the_step_before_the_claim(hospital, clerk, elsewhere):
    for html, code in [
        ("<a id=it href=/patients/2 target=_blank>More</a>", "browser.popup"),
        (f"<a id=it onclick=\"window.open('{elsewhere.url}')\">More</a>", "browser.popup"),
        ("<a id=it onclick=\"confirm('Sure?')\">More</a>", "browser.popup"),
        (f"<a id=it href={elsewhere.url}>More</a>", "browser.foreign"),
        ('<a id=it onclick="document.forms[0].submit()">More</a>', "browser.write"),
    ]:
        hospital.extra_html = f"{html}<img src={elsewhere.url}/pixel>"
        with refused(code):
            await clerk(steps=[*STEPS[:-1], {"click": "#it"}, STEPS[-1]])
    assert hospital.saves_received == []
    assert not any(request.path == "/patients/2" for request in hospital.requests)


@pytest.mark.slow
async def test_a_redirect_neither_repeats_a_save_nor_takes_it_elsewhere(hospital, clerk, elsewhere):
    behave = hospital.answer
    for location in (elsewhere.url, "/patients/1/refer"):
        hospital.requests.clear()
        redirect = Reply("", 307, {"Location": location})
        hospital.answer = lambda request, redirect=redirect: redirect if b"R-1" in request.body else behave(request)
        assert (await clerk()).status == "failed"
        assert len(hospital.saves_received) == 1


@pytest.mark.slow
async def test_a_wrong_password_stops_the_step_before_the_claim(hospital):
    browser = referrals.signed_in("clerk")
    browser["sign_in"]["fill"]["#password"] = "wrong"
    sender = BrowserSender(access(url=hospital.url, browser=browser, timeout=3))
    with refused("auth.sign_in"):
        await send(sender, form(), PARAMS)
    await sender.aclose()


LIST = "{kind: ui_readback, key: id, path: /, ready: ul, rows: li, fields: {id: b}}"
LOADING = """<ul></ul><script>
fetch("/rows", %s).then(reply => reply.text()).then(rows => document.querySelector("ul").innerHTML = rows)
</script>"""


@pytest.mark.slow
async def test_rows_that_a_script_loads_and_later_pages_are_read(web):
    pages = {
        "/": LOADING % "{}" + "<a rel=next href=/2>Next</a>",
        "/rows": "<li><b>1</b>",
        "/2": "<ul><li><b>2</b></ul>",
    }
    web.answer = lambda request: pages.get(request.path, Reply("", 404))
    assert ids(await read(LIST, url=web.url, browser={"sandbox": False})) == ["1", "2"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("page", "rows", "code"),
    [
        (LOADING % "{}", Reply("", 500), "read.failed"),
        (LOADING % "{}", HANG_UP, "read.failed"),
        (LOADING % "{method: 'POST'}", "", "read.failed"),
        (Reply("<ul></ul>", 503), "", "read.failed"),
        ("<ul><li><b>1</b><b>2</b></ul>", "", "read.malformed"),
        ("<ul><li><b>1</b></ul><a rel=next href=/>Next</a>", "", "read.repeated_record"),
    ],
    ids=range(6),
)
async def test_a_page_that_cannot_be_believed_is_never_an_empty_list(web, page, rows, code):
    web.answer = lambda request: rows if request.path == "/rows" else page
    with refused(code):
        await read(LIST, url=web.url, browser={"sandbox": False})
    assert {request.method for request in web.requests} == {"GET"}


@pytest.mark.slow
async def test_a_page_that_is_not_the_record_page_is_never_an_empty_list(hospital):
    with pytest.raises(api.Refusal, match=r"read\.(timeout|failed)"):
        await read(
            LIST.replace("path: /", "path: /patients/1"), url=hospital.url, browser={"sandbox": False}, timeout=3
        )


@pytest.mark.slow
async def test_a_separate_session_verifies_under_standard_and_the_banner_never_does(deployment, hospital):
    reads = {**referrals.PATIENT, "referrals": SCREEN}
    process = referrals.install(deployment, hospital, reads=reads, action=referrals.FORM)
    hospital.faults["R-2"] = "not_stored"
    async with deployment.connect() as session:
        saved, lost = [await api.run(session, process, referrals.params(number=number)) for number in ("R-1", "R-2")]
        assert (await api.evidence(session, lost.run_id, "refer")).reply == "Saved"
        async with session.open_log() as host:
            assert (await find_run(host.node, lost.run_id)).steps["refer"].action.body.screen_rank == 4
    assert (saved.outcome, saved.steps[0].rank) == ("VERIFIED", 2)
    assert (lost.outcome, lost.steps[0].code) == ("RECONCILIATION_REQUIRED", "check.missing")
    users = {(request.method, request.headers["Cookie"]) for request in hospital.requests if "patients" in request.path}
    assert users == {("GET", "user=auditor"), ("GET", "user=clerk"), ("POST", "user=clerk")}


async def test_a_screen_is_not_enough_under_regulated(deployment, hospital):
    process = referrals.install(deployment, hospital, reads={**referrals.PATIENT, "referrals": SCREEN})
    deployment.configure(policy="regulated")
    async with deployment.connect() as session:
        step = (await api.run(session, process, referrals.params())).steps[0]
    assert (step.outcome, step.code, hospital.requests) == ("HALTED_BEFORE_EFFECT", "policy.read_too_weak", [])


@pytest.mark.slow
@pytest.mark.parametrize(("page", "can_pass"), [(Reply("", 503), True), (HANG_UP, True), (Reply("", 403), False)])
async def test_a_page_that_is_down_can_pass_for_a_read_and_before_the_claim(web, page, can_pass):
    web.replies(page)
    sender = BrowserSender(access(url=web.url, timeout=3))
    with refused("browser.step_failed") as before_claim:
        await send(sender, form(), PARAMS)
    await sender.aclose()
    with refused("read.failed") as reading:
        await read(LIST, url=web.url)
    assert [isinstance(caught.value, Transient) for caught in (before_claim, reading)] == [can_pass] * 2


@pytest.mark.slow
async def test_a_wrong_password_is_not_taken_for_a_slow_read(hospital):
    browser = referrals.signed_in("clerk")
    browser["sign_in"]["fill"]["#password"] = "wrong"
    with refused("auth.sign_in") as caught:
        await read(LIST, url=hospital.url, browser=browser, timeout=10)
    assert not isinstance(caught.value, Transient)
