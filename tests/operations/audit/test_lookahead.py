"""A long export's signatures are verified by a second process. That must change no verdict."""

import os

import orjson
import pytest

from handfast.contracts import keys
from handfast.events.log.signing import verify
from handfast.operations.audit import lookahead
from tests.support.exports import export_of, found

pytestmark = pytest.mark.skipif(os.cpu_count() == 1, reason="with one core there is no helper")


@pytest.fixture
def verified_here(monkeypatch):
    """Makes any export a long one, and lists the messages that this process then verifies itself."""
    messages, real = [], keys.signing.VerifyKey.verify
    monkeypatch.setattr(lookahead, "WORTH_A_PROCESS_BYTES", 0)
    monkeypatch.setattr(
        keys.signing.VerifyKey, "verify", lambda key, *signed: (messages.append(signed[0]), real(key, *signed))
    )
    return messages


def events(messages):
    return sum(b"cloudevents" in message[:64] for message in messages)


async def test_the_helper_verifies_every_sound_event_and_vouches_for_no_other(story, desk, verified_here):
    lines = export_of(story)
    assert (await desk.replay(story, lines)).holds
    assert events(verified_here) == 0

    forged = orjson.loads(lines[3]) | {"signature": orjson.loads(lines[2])["signature"]}
    lines[3] = orjson.dumps(forged) + b"\n"
    line, _, code = found(await desk.replay(story, lines))[0]
    assert (line, code, events(verified_here)) == (4, "rule.signature", 1)


async def test_nothing_outside_that_audit_relies_on_the_helper(story, desk, verified_here):
    assert (await desk.replay(story)).holds
    verify(story.entries[-1], story.trust)
    assert events(verified_here) == 1


def test_a_signature_made_in_this_process_is_verified_like_any_other(verified_here):
    key = keys.PrivateKey.generate()
    assert keys.is_signed_cached(key.public_key, b"made here", key.sign(b"made here"))
    assert verified_here == [b"made here"]


async def test_if_the_helper_dies_the_audit_verifies_for_itself(story, desk, verified_here, monkeypatch):
    monkeypatch.setattr(lookahead.sys, "executable", "false")
    assert (await desk.replay(story, export_of(story))).holds
    assert events(verified_here) > len(story.entries)
