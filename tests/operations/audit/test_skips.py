"""An auditor checks a skip, or a step that ran, from disclosures of what its `when` tests."""

import pytest

from handfast import api
from handfast.events.run import skips

GOLD_AND_BILLABLE = {"invoice": {"billable": True, "account.tier": "gold"}}


async def audit_of(shop, run_id, *values):
    files = [shop.folder / f"value-{number}.json" for number in range(len(values))]
    async with shop.connect() as session:
        await api.export(session, shop.folder / "log.jsonl")
        for value, file in zip(values, files, strict=True):
            await api.disclose(session, run_id, value, file)
    return await api.replay(shop.folder / "log.jsonl", shop.trust, disclosures=files)


async def test_disclosures_show_that_a_skip_was_right_or_what_else_to_ask_for(shop):
    shop.define(when=GOLD_AND_BILLABLE)
    status = await shop.run(billable=False)
    partly = await audit_of(shop, status.run_id, "account.tier", "reserve:2")
    assert partly.holds and partly.disclosed[-1].endswith("To tell if rightly, also ask for billable.")
    assert '"sku":"nut"' in partly.disclosed[1] and "delivered to reserve:2" in partly.disclosed[1]
    wholly = await audit_of(shop, status.run_id, "billable")
    assert wholly.holds and "invoice was skipped, and rightly" in wholly.disclosed[-1]


@pytest.mark.parametrize(("billable", "code"), [(True, "when.wrongly_skipped"), (False, "when.wrongly_run")])
async def test_a_dishonest_admission_key_is_shown_up(shop, monkeypatch, billable, code):
    honest = skips.should_run

    def lie(run, step, opened=None):
        """Only the admission service opens the values."""
        return not honest(run, step, opened) if opened else honest(run, step)

    shop.define(when=GOLD_AND_BILLABLE)
    with monkeypatch.context() as patch:
        patch.setattr(skips, "should_run", lie)
        status = await shop.run(billable=billable, parts=[])
    assert (status.outcome, bool(shop.app.tables["invoices"])) == ("VERIFIED", not billable)
    assert (await audit_of(shop, status.run_id)).holds
    audit = await audit_of(shop, status.run_id, "billable", "account.tier")
    assert [(finding.run_id, finding.reason.code) for finding in audit.findings] == [(status.run_id, code)]
