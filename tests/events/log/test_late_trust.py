"""Whether an entry counts does not depend on when a host got trust.json."""

import pytest

from handfast.contracts.admission import Signers
from handfast.contracts.policy import Terms
from handfast.contracts.trust import Role, Trust, TrustedKey, qualifier_entry
from handfast.events.log.signing import Entry
from tests.support.history import History, key, trust

NEWER = trust(colleague=TrustedKey.of(key("colleague"), Role.PERSON, "colleague"))
NARROWER = trust(colleague=TrustedKey.of(key("colleague"), Role.PERSON, "colleague", systems=["billing"]))


def as_seen_with(keys, log):
    other = History(keys)
    for entry in log.entries:
        other.store(entry)
    return other


def answered_by_a_colleague(announced):
    log = History(NEWER, version=2)
    log.announce_keys(announced)
    log.request(terms=Terms())
    log.ask("intake")
    log.answer("intake", by="colleague")
    return log


@pytest.mark.parametrize("late", [trust(), NARROWER], ids=["a new key", "a key for more systems"])
def test_a_host_that_lacks_an_announced_key_knows_that_its_view_is_wrong(late):
    log = answered_by_a_colleague(NEWER)
    assert (log.broken_rules, log.ledger.unjudged) == ([], {})
    [reason] = as_seen_with(late, log).ledger.unjudged.values()
    assert (reason.code, key("colleague").id in reason.cause) == ("log.trust_behind", True)


@pytest.mark.parametrize("late", [trust(), NARROWER], ids=["a new key", "a key for more systems"])
def test_a_key_that_was_never_announced_counts_nowhere_and_stalls_nobody(late):
    log = answered_by_a_colleague(late)
    other = as_seen_with(late, log)
    assert (log.broken_rules, other.ledger.unjudged) == (["rule.unannounced"], {})
    log.withhold("intake", "log.rejected_entry")
    log.receipt()
    assert len(as_seen_with(late, log).rejections) == 1  # So it derives the same receipt.


def test_junk_under_the_name_of_an_announced_key_stalls_nobody():
    log = History(NEWER, version=2)
    log.announce_keys()
    log.store(Entry(0, "hf._.alert._._=1", key("colleague").id, key("stranger").sign(b"x"), b"x"))
    assert as_seen_with(trust(), log).ledger.unjudged == {}


def test_a_host_that_lacks_an_announced_qualifier_knows_that_too():
    log = History(version=2)
    log.announce_keys()
    log.request()
    log.permit("intake")
    late = Trust(keys=trust().keys, qualification=Signers(qualifier_entry(key("another"), development=True)))
    assert [reason.code for reason in as_seen_with(late, log).ledger.unjudged.values()] == ["log.trust_behind"]


def test_an_announcement_gives_no_trust_and_an_operator_can_end_the_wait():
    log = answered_by_a_colleague(NEWER)
    late = as_seen_with(trust(), log)
    late.acknowledge(len(late.entries))
    assert (late.broken_rules, late.ledger.unjudged) == (["rule.signer"], {})


def test_the_first_announcement_is_the_operators_since_a_late_host_could_not_read_a_new_services():
    log = History(trust(new=TrustedKey.of(key("new"), Role.EXECUTOR, "new")), version=2)
    log.announce_keys(by="new")
    assert log.ledger.announced.count == 0


@pytest.mark.parametrize(("role", "broken"), [(Role.EXECUTOR, ["rule.unannounced"]), (Role.OPERATOR, [])])
def test_only_an_operators_key_can_announce_itself(role, broken):
    log = History(trust(new=TrustedKey.of(key("new"), role, "new")), version=2)
    log.announce_keys(trust())
    log.announce_keys(by="new")
    assert log.broken_rules == broken
