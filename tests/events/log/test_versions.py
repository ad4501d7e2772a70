"""A run is judged by the rules that its request names, and a host stops at rules that it does not know."""

from datetime import timedelta

import orjson
import pytest

from handfast.contracts.keys import dsse_message
from handfast.contracts.policy import Terms
from handfast.events.log import bodies
from handfast.events.log.signing import PAYLOAD_TYPE, Entry
from handfast.events.run.causes import causes
from handfast.services.nats.stream_settings import unsafe_settings, upgraded, version_of
from tests.support.history import History, key

RELEASED = {"storage": "file", "retention": "limits", "deny_delete": True, "deny_purge": True, "max_msgs": -1}
FROM_THE_FUTURE = {
    "a version in its data": ("hf._.request.{run}._", "handfast.request.v1", {"version": 3}),
    "a version in its type": ("hf._.request.{run}._", "handfast.request.v3", {}),
    "an unknown slot": ("hf.emr.skip.{run}.intake", "handfast.skip.v1", {"version": 3}),
    "a known shape": ("hf._.restore._._=1", "handfast.restore.v1", {"version": 3}),
}


def from_the_future(kind, by="operator"):
    subject, event_type, data = FROM_THE_FUTURE[kind]
    subject = subject.format(run="a" * 32)
    head = {"specversion": "1.0", "id": subject, "source": "s", "subject": subject, "time": "2026-09-01T12:00:00Z"}
    signed = orjson.dumps(head | {"type": event_type, "datacontenttype": "application/json", "data": data})
    return Entry(0, subject, key(by).id, key(by).sign(dsse_message(PAYLOAD_TYPE, signed)), signed)


@pytest.mark.parametrize("kind", FROM_THE_FUTURE)
def test_a_newer_version_under_a_trusted_signature_leaves_the_log_unjudged(kind):
    log = History()
    log.store(from_the_future(kind))
    assert [reason.code for reason in log.ledger.unjudged.values()] == ["log.newer_version"]
    log.acknowledge(1)
    assert not log.ledger.unjudged


@pytest.mark.parametrize("kind", FROM_THE_FUTURE)
def test_nobody_else_can_stall_a_host_by_naming_a_version(kind):
    log = History()
    log.announce(bodies.Retired(key_id=key("person").id))
    log.store(from_the_future(kind, by="stranger"))
    log.store(from_the_future(kind, by="person"))
    log.store(from_the_future(kind)._replace(signature=from_the_future(kind, by="stranger").signature))
    assert (len(log.rejections), log.ledger.unjudged) == (3, {})


def test_an_event_that_version_1_can_read_names_no_version():
    log = History()
    log.request()
    log.save("intake")
    log.announce(bodies.Restored())
    assert not any({"version", "executors"} & orjson.loads(entry.data)["data"].keys() for entry in log.entries)


@pytest.mark.parametrize(("version", "minutes", "broken"), [(1, 5, True), (2, 5, False), (2, 11, True)])
def test_from_version_2_an_answer_from_a_clock_that_is_ahead_is_no_forgery(version, minutes, broken):
    log = History(version=version)
    log.request(terms=Terms())
    log.ask("intake")
    log.now += timedelta(hours=1, minutes=minutes)
    log.answer("intake")
    assert log.broken_rules == ["rule.approval"] * broken


@pytest.mark.parametrize(("version", "closed"), [(1, True), (2, False)])
def test_from_version_2_a_closure_that_another_finding_overtook_has_no_effect(version, closed):
    log = History(version=version)
    run = log.request()
    log.save("intake", "unanswered", "refuted")
    closure, address = bodies.Resolved(finding="handled_outside"), run.steps["intake"].address("resolution", "b")
    decided = closure.model_copy(update={"causes": causes(run, address, closure)})
    log.reconcile("intake", "not_saved", "refuted", traces=False)
    log.record("intake", decided, mark="b")
    assert (log.broken_rules, run.closure is not None) == ([], closed)
    log.record("intake", closure, mark="c")  # Knowing of that finding.
    assert run.closure is not None


def test_an_upgraded_stream_is_safe_and_keeps_its_own_settings():
    config = upgraded(RELEASED | {"metadata": {"owner": "ops"}, "subjects": ["hf.*.claim.*.*"], "compression": "s2"})
    assert (version_of(RELEASED), version_of(config), unsafe_settings(config)) == (1, 2, [])
    assert (config["metadata"]["owner"], upgraded(config)) == ("ops", config)
    assert unsafe_settings(config | {"max_msgs": -1}) == ["max_msgs"]  # Hosts of version 1 could write again.


@pytest.mark.parametrize(
    "setting",
    [
        {"persist_mode": "async"},
        {"a_future_option": True},
        {"sources": [{"name": "X"}]},
        {"max_age": 1},
        {"no_ack": True},
    ],
    ids=str,
)
def test_a_stream_setting_that_is_not_known_to_be_harmless_must_be_off(setting):
    assert unsafe_settings(RELEASED | setting) == list(setting)
    assert unsafe_settings(RELEASED | dict.fromkeys(setting, False)) == []
