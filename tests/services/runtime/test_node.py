"""A process does not verify the signature that it has just made. It verifies everything else."""

from types import SimpleNamespace

import pytest

from handfast.contracts.refusal import Reason
from handfast.contracts.trust import Role
from handfast.events.log import signing
from handfast.events.log.bodies import Alert
from handfast.events.run.state import Rejection
from handfast.services.runtime.follower import Follower
from handfast.services.runtime.node import Node
from tests.services.runtime.test_follower import ManualFeed
from tests.support.history import key, trust

ALERT = Alert(reason=Reason(code="run.overdue", cause="It is late.", remedy="Wait."))


@pytest.mark.parametrize(
    ("stored", "checks", "code"),
    [
        (lambda entry: entry, 0, None),
        (lambda entry: entry._replace(data=entry.data.replace(b"late", b"lost")), 1, "rule.signature"),
        (lambda entry: entry._replace(signature=key("receipt").sign(b"other")), 1, "rule.signature"),
        (lambda entry: entry._replace(key_id=key("operator").id), 1, "rule.signature"),
        (lambda entry: entry._replace(subject="hf._.alert._._=other"), 0, "rule.subject"),
    ],
    ids=["as sent", "other data", "other signature", "other key", "other subject"],
)
async def test_only_the_very_entry_that_was_offered_goes_unverified(monkeypatch, stored, checks, code):
    verified, is_signed = [], signing.is_signed
    monkeypatch.setattr(signing, "is_signed", lambda *signed: verified.append(signed) or is_signed(*signed))
    store, trusted, applied = ManualFeed(), trust(), []
    follower = Follower(store, store, lambda: trusted)
    follower.listeners.append(applied.append)
    await follower.start()
    deliver = await store.subscriptions.get()

    async def append(entry):
        await deliver(stored(entry)._replace(seq=1))
        return 1

    store.append = append
    node = Node(follower, SimpleNamespace(signing=lambda role: key("receipt")))
    await node.publish(Role.RECEIPT, ALERT)
    ((result, *_),) = applied
    assert (len(verified), result.reason.code if isinstance(result, Rejection) else None) == (checks, code)
    assert not follower.ledger.verified
