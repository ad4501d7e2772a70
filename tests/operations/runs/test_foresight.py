"""The submitter hears of a later step that is known to be bad."""

import pytest

from handfast import api
from tests.support.shop import results


@pytest.mark.parametrize("code", ["admission.revoked", "admission.digest_mismatch"])
async def test_the_warning_comes_before_the_first_save_and_stops_nothing(shop, caplog, code):
    if code == "admission.revoked":
        async with shop.connect() as session:
            await api.revoke(session, shop.admission_id("invoice"))
    else:
        bundle = next(shop.parent.rglob("invoice/capability.yaml"))
        bundle.write_text(bundle.read_text().replace("appears_within: 60", "appears_within: 61"))
    heard = []
    shop.app.answer_saves("customers", lambda request: heard.extend(caplog.messages))
    status = await shop.run(parts=[])
    assert [("step invoice cannot run" in warning, code in warning) for warning in heard] == [(True, True)]
    assert (results(status)["customer"], results(status)["invoice"]) == ("saved", code)


async def test_a_step_that_the_inputs_rule_out_is_no_cause_for_a_warning(shop, caplog):
    async with shop.connect() as session:
        await api.revoke(session, shop.admission_id("invoice"))
    assert ((await shop.run(billable=False)).outcome, caplog.messages) == ("VERIFIED", [])


async def test_a_worklist_warns_once_before_its_first_save(shop, caplog):
    rows = shop.write("rows.csv", "order_no\nSO-1\nSO-2\n")
    shared = {name: value for name, value in shop.params(parts=[]).items() if name != "order_no"}
    heard = []
    shop.app.answer_saves("customers", lambda request: heard.extend(caplog.messages))
    async with shop.connect() as session:
        await api.revoke(session, shop.admission_id("invoice"))
        done = await api.run_worklist(session, shop.parent, rows, params=shared)
    assert [row.code for row in done.rows] == ["admission.revoked"] * 2
    assert (["step invoice cannot run" in warning for warning in heard], caplog.messages) == ([True], heard)
