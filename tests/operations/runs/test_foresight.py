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
