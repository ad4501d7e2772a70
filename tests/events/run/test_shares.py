"""A share in the fold: who may give and get one, and that it changes nothing else."""

import pytest

from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role, TrustedKey
from handfast.events.log.bodies import Erased, Shared
from handfast.events.run.sealing import RunKeys, Secret
from handfast.events.views.timeline import timeline
from tests.support.history import History, key, referral, trust

PEOPLE = {
    "noor": TrustedKey.of(key("noor"), Role.PERSON, "Noor"),
    "emr only": TrustedKey.of(key("emr only"), Role.PERSON, "Sam", systems=["emr"]),
}


def share(to="noor", **fields):
    return Shared(**{"key_id": key(to).id, "holder": to, "secret": ""} | fields)


@pytest.fixture(params=[1, 2])
def log(request):
    log = History(trust(**PEOPLE), version=request.param)
    log.announce_keys()
    log.request()
    return log


def test_a_share_is_in_the_timeline_and_not_in_the_receipt(log):
    log.save("intake")
    shared = log.record(None, share(), mark="1")
    log.save("posting")
    log.receipt()
    log.record(None, Erased(), mark="1")
    late = log.record(None, share(), mark="2")

    assert (log.broken_rules, log.outcome, log.run.shares) == ([], "VERIFIED", [shared, late])
    assert shared.digest not in log.run.statement.predicate.events
    assert log.run.changed_at < late.seq
    [words] = [moment.words for moment in timeline(log.run) if moment.seq == shared.seq]
    assert words == f"person shared the run's values with noor, under the key {key('noor').id}."


@pytest.mark.parametrize(
    ("body", "by", "rule"),
    [
        (share("emr only"), "person", "rule.share"),
        (share("executor"), "person", "rule.share"),
        (share("a stranger"), "person", "rule.share"),
        (share(), "emr only", "rule.system"),
        (share(), "operator", "rule.role"),
        (share(batch="a" * 32), "person", "rule.shape"),
        (share(causes=("0" * 64,)), "person", "rule.cause"),
    ],
)
def test_a_share_that_breaks_a_rule_gives_nothing_and_stops_nothing(log, body, by, rule):
    log.record(None, body, by, mark="1")
    assert (log.broken_rules, log.run.shares, log.run.stopping) == ([rule], [], None)


def test_a_host_that_lacks_the_colleagues_key_folds_a_share_alike(log):
    shared = log.record(None, share(), mark="1")
    behind = History(trust())
    for entry in log.entries:
        behind.store(entry)
    assert (behind.ledger.run(log.run.id).shares, behind.broken_rules, behind.ledger.unjudged) == ([shared], [], {})


def test_a_share_outside_a_run_is_of_a_batch_and_to_a_person(log):
    batch = {"batch": "a" * 32, "causes": ("0" * 64,)}
    for body in (share(**batch), share(), share("executor", **batch)):
        log.announce(body)
    assert log.broken_rules == ["rule.shape", "rule.share"]
    assert list(map(log.ledger.rejects, log.entries[-3:])) == [False, True, True]  # So they can be acknowledged.


def test_a_shared_copy_opens_only_with_the_keys_that_erasure_destroys():
    secret = Secret.generate()
    stored, others = (RunKeys.seal(secret, referral(), trust().keys) for _ in range(2))
    good = share(secret=stored.share(secret, PEOPLE["noor"]))
    spoilers = [share(to, secret=stored.share(Secret.generate(), PEOPLE["noor"])) for to in ("noor", "person")]

    keys = stored.with_shares([share(secret="junk"), good, *spoilers])
    assert keys.open([key("noor")]).key == keys.open([key("person")]).key == secret.key
    passed_on = share("emr only", secret=keys.share(secret, PEOPLE["emr only"]))
    assert stored.with_shares([passed_on]).open([key("emr only")]).key == secret.key
    with pytest.raises(Refusal, match="not_sealed_to_us"):
        others.with_shares([good]).open([key("noor")])
