"""A link that is down for longer than a step's deadline must not cost the step."""

import asyncio

import pytest

from handfast import api
from handfast.services.executor.service import Executor
from handfast.services.runtime.follower import Follower
from handfast.services.runtime.worker import background
from tests.support.deployment import Clinic, eventually

pytestmark = pytest.mark.slow


async def through_an_outage(network, link, monkeypatch):
    """A run whose posting step is served in this process, where the test has arranged to cut the link."""
    monkeypatch.setenv("BILLING_URL", network.billing.url)
    await network.start_servers()
    network.hub[0].serve("admission", "receipt")
    network.clinic.serve("executor", "verifier")
    async with network.office.connect() as office, background(api.serve(office, ["executor", "verifier"])):
        async with network.portal.connect() as portal:
            run_id = await api.submit(portal, network.parent, Clinic.params())
        # A site dials at most once a second, so this is past the step's 10 seconds and the verifier's grace.
        await asyncio.to_thread(eventually, lambda: link.calls_dropped > 14, 200)
        monkeypatch.undo()
        link.restore()
        async with network.portal.connect() as portal:
            return (await api.wait(portal, run_id)).steps[1]


@pytest.mark.parametrize("cut_after", ["_prepare", "_act"])
async def test_a_step_outlasts_an_outage_just_before_its_claim_or_its_report(network, monkeypatch, cut_after):
    link, work = network.relay("office"), getattr(Executor, cut_after)

    async def then_cut(*arguments):
        result = await work(*arguments)
        link.cut()
        return result

    monkeypatch.setattr(Executor, cut_after, then_cut)
    posting = await through_an_outage(network, link, monkeypatch)
    assert (posting.outcome, len(network.billing.saves_received)) == ("VERIFIED", 1)
    assert "HTTP 200" in posting.action  # The executor's own report, not the verifier's notice of its loss.


async def test_a_claim_that_the_site_hears_of_too_late_halts_before_effect(network, monkeypatch):
    link, receive = network.relay("office"), Follower._receive

    async def loses_the_claim(follower, entry):
        if entry.subject.startswith("hf.billing.claim."):
            link.cut()
        else:
            await receive(follower, entry)

    monkeypatch.setattr(Follower, "_receive", loses_the_claim)
    posting = await through_an_outage(network, link, monkeypatch)
    assert (posting.outcome, posting.code) == ("HALTED_BEFORE_EFFECT", "action.too_late")
    assert network.billing.saves_received == []
