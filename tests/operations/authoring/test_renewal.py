import json
import shutil
from datetime import timedelta

import pytest

from handfast import api
from tests.support.deployment import Deployment
from tests.support.faults import status_when
from tests.support.people import refused
from tests.support.shop import CAPABILITIES

CASES = """
    cases:
      - {name: known, expect: verified, params: {account_no: A-1}}
      - {name: unknown, expect: halted, params: {account_no: A-9}}
"""
SOON = timedelta(days=2)


async def qualify(session, shop, **options):
    """The look-up is near its end. The other steps have a month left."""
    for step in ("customer", "reserve", "invoice"):
        shop.admit(step, lasts=timedelta(days=30))
    cases, out = shop.write("cases/account.yaml", CASES), shop.folder / "admissions/account.json"
    result = await api.qualify(session, shop.folder / "account", cases, out, valid_for=SOON, **options)
    shop.define()
    return result.admission_id


def results(renewals):
    return [(each.path.rpartition("/")[2], each.result) for each in renewals]


@pytest.mark.slow
async def test_what_is_near_its_end_is_renewed_in_every_parent_and_an_open_run_goes_on(shop):
    async with shop.connect() as session:
        old = await qualify(session, shop)
        pair = shop.join("pair", ["account", "customer"], handoffs=["account.account_id=customer.account_id"])
        waiting = await api.run(session, shop.parent, shop.params(billable=False, parts=[]), approval_mode="each_item")
        assert waiting.waiting_for_person
        asked = len(shop.app.requests)
        assert await api.renew(session, within=timedelta(days=1)) == []
        assert results(await api.renew(session, dry_run=True)) == [("account.json", "due")]
        assert (shop.admission_id("account"), len(shop.app.requests)) == (old, asked)

        (renewal,) = await api.renew(session)
        assert (renewal.result, renewal.parents) == ("renewed", (str(shop.parent), str(pair)))
        assert await api.renew(session) == []

        await api.approve(session, waiting.run_id, "customer")
        ended = await status_when(session, waiting.run_id, lambda status: status.outcome)
        assert (ended.outcome, ended.steps[0].admission_id) == ("VERIFIED", old)
        await api.revoke(session, old)
        params = {"account_no": "A-1", "email": "lee@example.org", "name": "Lee"}
        for parent, given in ((pair, params), (shop.parent, shop.params(billable=False, parts=[]))):
            later = await api.run(session, parent, given)
            assert (later.outcome, later.steps[0].admission_id) == ("VERIFIED", shop.admission_id("account"))


async def test_a_process_keeps_no_copy_of_an_admission_that_was_renewed(shop):
    async with shop.connect() as session:
        await qualify(session, shop)
        for _ in range(2):
            assert results(await api.renew(session, valid_for=SOON)) == [("account.json", "renewed")]
            held = [each.admission_id for each in await api.admissions(session, [shop.parent])]
            assert sorted(held) == sorted(map(shop.admission_id, CAPABILITIES))


@pytest.mark.slow
def test_injection_into_a_look_up_writes_nothing_and_so_needs_no_yes(shop):
    text = (shop.folder / "account/capability.yaml").read_text()
    text = text.replace("{account_no: text}", "{account_no: text, tier: text}")
    shop.write(
        "gold/capability.yaml",
        text.replace('params: {number: "{account_no}"', 'params: {tier: "{tier}", number: "{account_no}"'),
    )
    shop.write("new/gold.yaml", CASES.replace("params: {", "params: {tier: gold, "))
    done = shop.cli("qualify", "gold", "--cases=new/gold.yaml", "--out=new/gold.json", "--inject", "--valid-for=1d")
    assert "injected altered.tier" in done.stdout and "wrong" not in done.stderr
    assert "Renewed" in shop.cli("renew", "new", "gold").stdout
    assert {request.method for request in shop.app.requests} == {"GET"}


async def test_nothing_is_renewed_that_was_changed_forged_or_revoked_or_that_now_fails(shop, tmp_path_factory):
    async def problem():
        (renewal,) = await api.renew(session)
        assert (renewal.result, shop.admission_id("account")) == ("failed", old)
        return renewal.problems[0]

    async with shop.connect() as session:
        old = await qualify(session, shop)
        shutil.rmtree(shop.parent)
        for name, change, said in [
            ("cases/account.yaml", ("A-9", "A-8"), "No cases file"),
            ("account/capability.yaml", ("0.2", "0.3"), "No bundle"),
            ("admissions/account.json", ('"observed_trials": 3', '"observed_trials": 4'), "admission.bad_signature"),
        ]:
            written = (shop.folder / name).read_text()
            (shop.folder / name).write_text(written.replace(*change))
            assert said in await problem()
            (shop.folder / name).write_text(written)
        shop.app.tables["accounts"].clear()
        assert "should have been confirmed" in await problem()

        with Deployment(tmp_path_factory.mktemp("production")) as production:
            async with production.connect() as elsewhere:
                await api.revoke(elsewhere, old)
                assert results(await api.renew(session, revoked_in=elsewhere)) == [("account.json", "revoked")]
                with refused("renew.none_found"):
                    await api.renew(elsewhere)

        shop.define()
        shutil.copy(shop.folder / "admissions/invoice.json", shop.parent / "admissions/reserve.json")
        await api.revoke(session, old)
        assert results(await api.renew(session)) == [("job", "failed"), ("account.json", "revoked")]


@pytest.mark.slow
@pytest.mark.no_settling
async def test_the_command_repeats_injection_only_if_agreed_to(clinic):
    here = clinic.folder
    clinic.readmit("intake", lasts=timedelta(days=30))
    async with clinic.connect() as session:
        paths = here / "posting", here / "cases/posting.yaml", here / "admissions/posting.json"
        await api.qualify(session, *paths, valid_for=SOON, inject=True, update=[clinic.parent])
    saves = len(clinic.billing.records())
    (renewal,) = json.loads(clinic.cli("renew", "--json", expect=1).stdout)
    assert "--yes" in renewal["problems"][0] and len(clinic.billing.records()) == saves
    printed = clinic.cli("renew", "--yes").stdout
    assert f"Updated {clinic.parent}" in printed and "injected altered.amount: " in printed
    assert len(clinic.billing.records()) > saves and api.certify(clinic.parent, config=clinic.config).certified


@pytest.mark.usefixtures("temporary")
async def test_sealed_code_is_renewed_with_every_copy_of_its_admission(example):
    here = example.folder
    api.seal(here / "build", here / "sealed")
    async with example.connect() as session:
        old = await api.qualify(session, here / "sealed", here / "cases/build.yaml", here / "code.json", valid_for=SOON)
        shutil.copy(here / "code.json", here / "a-copy.json")
        assert results(await api.renew(session)) == [("code.json", "renewed")]
    assert (here / "a-copy.json").read_text() == (here / "code.json").read_text()
    assert old.admission_id not in (here / "code.json").read_text()
