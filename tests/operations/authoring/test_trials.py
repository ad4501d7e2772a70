"""Qualifying look-ups, find-or-create, and replies with a meaning. Ground truth is the shop's own tables."""

import json
import threading

import pytest
import yaml

from handfast import api
from handfast.contracts.qualification import cases, coverage
from tests.support.web import Reply


def case(name, expect, /, **params):
    return {"name": name, "expect": expect, "params": params}


KNOWN = case("known", "verified", account_no="A-1")
UNKNOWN = case("unknown", "halted", account_no="A-9")
NEW = case("new", "verified", email="{trial}@example.org", name="Kim", account_id=1)
FIXED = case("fixed", "verified", email="kim@example.org", name="Kim", account_id=1)
THERE = FIXED | {"name": "there", "expect": "found"}
INVOICE = case("normal", "verified", order_no="Q-{trial}", customer_id=1, amount="5")
TOO_MUCH = case("too-much", "refused", order_no="Q-{trial}", customer_id=1, amount="900")


async def qualify(shop, step, *declared, **options):
    path = shop.write("cases.yaml", yaml.safe_dump({"cases": json.loads(json.dumps(declared))}, sort_keys=False))
    async with shop.connect() as session:
        return await api.qualify(session, shop.folder / step, path, shop.folder / f"admissions/{step}.json", **options)


def on_invoice(shop, answer):
    shop.app.meddle = lambda request: answer(request.fields) if request.method == "POST" else None


def injected(result):
    return {trial.injected: trial.code for trial in result.trials if trial.injected}


async def test_a_look_up_is_admitted_on_a_system_that_can_only_be_read(shop):
    shop.configure(systems={"shop": {"read": {"url": shop.app.url}}})
    shop.edit("account", 'params: {number: "{account_no}"}', 'params: {number: "{account_no}"}, empty: [404]')
    result = await qualify(shop, "account", KNOWN, UNKNOWN, inject=True)
    assert (result.refused_because, [trial.found for trial in result.trials]) == ((), [True] * 3 + [False] * 3)
    contracts = json.loads((shop.folder / "admissions/account.evidence.json").read_text())["contracts"]
    assert contracts["effect_contract"] == {"facts": {"account_id": "account.id", "tier": "account.tier"}}
    assert {request.method for request in shop.app.requests} == {"GET"}


@pytest.mark.parametrize("ignored", [False, True])
async def test_injection_finds_a_filter_that_the_system_ignores_and_identity_does_not_match(shop, ignored):
    shop.edit("account", "params: {account_no: text}", "params: {account_no: text, grade: optional text}")
    shop.edit("account", 'params: {number: "{account_no}"}', 'params: {number: "{account_no}", tier: "{grade}"}')
    if ignored:
        shop.app.meddle = lambda request: Reply(shop.app.tables["accounts"])
    gold = case("gold", "found", account_no="A-1", grade="gold")
    result = await qualify(shop, "account", gold, case("unknown", "halted", account_no="A-9", grade="x"), inject=True)
    assert injected(result) == {"altered.grade": None if ignored else "identity.not_found"}
    assert ["does not cover `grade`" in reason for reason in result.refused_because] == [True] * ignored


async def test_a_look_up_whose_post_read_writes_is_not_admitted(shop):
    shop.edit("account", "/accounts, params:", "/accounts, method: POST, json:")

    def saves_and_lists(request):
        shop.app.save("searches", request.fields)
        return Reply(shop.app.tables["searches"])

    shop.app.meddle = saves_and_lists
    (reason,) = (await qualify(shop, "account", KNOWN, UNKNOWN)).refused_because
    assert "so it may write" in reason


async def test_a_case_may_find_what_its_first_trial_saved_but_some_trial_must_save(shop):
    first = await qualify(shop, "customer", FIXED, THERE)
    assert (first.refused_because, [trial.found for trial in first.trials]) == ((), [False] + [True] * 5)
    assert (await qualify(shop, "customer", FIXED, THERE)).refused_because == (cases.NEVER_SAVED,)
    assert len(shop.app.tables["customers"]) == 1


async def test_injection_into_a_find_or_create_uses_a_case_that_saves_each_time(shop):
    refused = await qualify(shop, "customer", FIXED, THERE, inject=True)
    assert refused.refused_because == (coverage.NOTHING_TO_INJECT_INTO,)
    result = await qualify(shop, "customer", FIXED, NEW, THERE, inject=True)
    assert result.refused_because == ()
    assert injected(result) == {
        "skipped": "check.missing",
        "reply_lost": None,
        "altered.email": "check.missing",
        "altered.name": "check.wrong",
        "altered.account_id": "check.wrong",
        "doubled": "check.duplicate",
    }


@pytest.mark.parametrize(
    ("step", "declared", "words"),
    [
        ("invoice", [INVOICE, TOO_MUCH | {"expect": "halted"}], "add a case with `expect: refused`"),
        ("invoice", [INVOICE, TOO_MUCH, INVOICE | {"name": "x", "expect": "found"}], "line 15, at cases.2.expect"),
        ("customer", [NEW, THERE | {"expect": "refused"}], "lists nothing under `refused`"),
        ("customer", [NEW], "`expect: found` or `expect: halted`"),
        ("customer", [THERE, NEW | {"expect": "halted"}], "needs a case with `expect: verified`"),
        ("account", [KNOWN, UNKNOWN | {"expect": "found"}], "a fault case with `expect: halted`"),
    ],
)
async def test_cases_that_do_not_suit_the_capability_are_refused_before_any_request(shop, step, declared, words):
    with pytest.raises(api.Refusal) as caught:
        await qualify(shop, step, *declared)
    assert (words in caught.value.cause, shop.app.requests) == (True, []), caught.value.cause


async def test_a_system_that_refuses_bad_saves_has_protected_itself(shop):
    def strict(fields):
        taken = any(row["order"] == fields["order"] for row in shop.app.tables["invoices"])
        return Reply({}, 409 if taken else 422) if taken or float(fields["amount"]) != 5 else None

    on_invoice(shop, strict)
    result = await qualify(shop, "invoice", INVOICE, TOO_MUCH, inject=True)
    assert result.refused_because == ()
    assert [trial.code for trial in result.trials[3:6]] == ["action.refused"] * 3
    assert (injected(result)["altered.amount"], injected(result)["doubled"]) == ("action.refused", None)
    await shop.export()


async def test_a_system_that_says_refused_and_saves_belies_the_author(shop):
    on_invoice(shop, lambda fields: Reply(shop.app.save("invoices", fields), 422))
    (reason,) = (await qualify(shop, "invoice", TOO_MUCH, INVOICE)).refused_because
    assert reason.startswith(cases.BROKEN_WORD)


async def test_a_trial_does_not_wait_for_a_busy_system(shop):
    shop.configure(patience=900)
    on_invoice(shop, lambda fields: Reply({}, 429))
    (reason,) = (await qualify(shop, "invoice", INVOICE, TOO_MUCH)).refused_because
    assert (reason.endswith("[action.busy]"), len(shop.app.saves("invoices"))) == (True, 1)


async def test_a_bad_save_that_meets_a_busy_system_shows_nothing_and_one_refused_in_name_only_is_caught(shop):
    def answer(fields):
        if fields["customer"] != 1:
            return Reply({}, 429)
        if float(fields["amount"]) == 6:
            shop.app.save("invoices", fields)
        return None if float(fields["amount"]) == 5 else Reply({}, 422)

    on_invoice(shop, answer)
    busy, belied = (await qualify(shop, "invoice", INVOICE, TOO_MUCH, inject=True)).refused_because
    assert "`altered.customer_id` could not be made, because the system was busy" in busy
    assert belied.startswith(cases.BROKEN_WORD)


@pytest.mark.slow
async def test_saves_that_appear_late_are_qualified_without_waiting_out_appears_within(shop):
    shop.edit("invoice", "appears_within: 60", "appears_within: 86400")

    def later(fields):
        if float(fields["amount"]) > 100:
            return Reply({}, 422)
        threading.Timer(0.5, shop.app.save, ["invoices", fields]).start()
        return Reply({}, 202)

    on_invoice(shop, later)
    result = await qualify(shop, "invoice", INVOICE, TOO_MUCH, inject=True)
    assert result.refused_because == ()
    assert injected(result).items() >= {"reply_lost": None, "doubled": "check.duplicate"}.items()
