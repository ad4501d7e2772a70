"""A long export's signatures are verified by a second process. That must change no verdict."""

import os

import orjson
import pytest

from handfast.contracts import keys
from handfast.operations.audit import lookahead
from tests.support.exports import export_of, found

pytestmark = pytest.mark.skipif(os.cpu_count() == 1, reason="with one core there is no helper")


@pytest.fixture
def verified_here(monkeypatch):
    """Makes any export a long one, and lists the messages that this process then verifies itself."""
    messages, verify = [], keys.signing.VerifyKey.verify
    monkeypatch.setattr(lookahead, "WORTH_A_PROCESS_BYTES", 0)
    monkeypatch.setattr(
        keys.signing.VerifyKey, "verify", lambda key, *signed: (messages.append(signed[0]), verify(key, *signed))
    )
    return messages


async def replay_afresh(desk, story, lines):
    keys._sound.clear()
    return await desk.replay(story, lines)


def events(messages):
    return sum(b"cloudevents" in message[:64] for message in messages)


async def test_the_helper_verifies_every_sound_event_and_vouches_for_no_other(story, desk, verified_here):
    lines = export_of(story)
    assert (await replay_afresh(desk, story, lines)).holds
    assert events(verified_here) == 0

    forged = orjson.loads(lines[3]) | {"signature": orjson.loads(lines[2])["signature"]}
    lines[3] = orjson.dumps(forged) + b"\n"
    line, _, code = found(await replay_afresh(desk, story, lines))[0]
    assert (line, code, events(verified_here)) == (4, "rule.signature", 1)


async def test_if_the_helper_dies_the_audit_verifies_for_itself(story, desk, verified_here, monkeypatch):
    monkeypatch.setattr(lookahead.sys, "executable", "false")
    assert (await replay_afresh(desk, story, export_of(story))).holds
    assert events(verified_here) > len(story.entries)
