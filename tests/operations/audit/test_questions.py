"""What an auditor can ask of a log besides whether it holds."""

import asyncio
import os
import pty
import subprocess
import threading
from contextlib import suppress

import pytest

from handfast import api
from handfast.events.run.state import continuation_id
from tests.support.deployment import HANDFAST
from tests.support.exports import export_of
from tests.support.history import History


async def test_a_run_is_told_in_order_and_in_words(story, desk):
    audit = await desk.replay(story, explain=story.ids["settled"])
    told = [moment.words for moment in audit.timeline]
    expected = [
        "submitter asked for a run of referral, with mrn",
        f"permitted under admission {story.run.plan.steps['intake'].admission_id}",
        "read emr before the save",
        "claimed the step",
        "no reply came",
        "indeterminate (independent_readback). Step intake: Check the record.",
        "The receipt was signed: Check the record",
        "person asked the verifier to read again",
        "read emr again: confirmed",
        "person settled it: the record is saved",
        "operator revoked admission",
    ]
    assert [part in words for part, words in zip(expected, told, strict=True)] == [True] * len(expected), told


async def test_a_run_that_was_found_unsaved_and_carried_on_says_so(desk):
    log = History()
    first = log.request()
    log.save("intake", verdict="refuted")
    log.receipt()
    log.reconcile("intake", "not_saved", verdict="refuted", traces=False)
    later = log.request(
        first.plan, run_id=continuation_id(first.id), inputs=first.request.body.inputs, continues=first.id
    )
    told = [moment.words for moment in (await desk.replay(log, explain=first.id)).timeline]
    assert "again: the save is refuted" in told[-3] and f"carried it on as run {later.id}" in told[-1], told


async def test_the_state_is_shown_as_it_was_after_an_earlier_entry(story, desk):
    run_id = story.ids["verified"]
    claim = next(entry.seq for entry in story.entries if entry.subject == f"hf.billing.claim.{run_id}.posting")
    audit = await desk.replay(story, at=claim)
    (run,) = audit.state
    assert (run.run_id, run.outcome) == (run_id, None)
    assert [(step.outcome, step.waiting_for) for step in run.steps] == [
        ("VERIFIED", None),
        (None, "the executor of billing"),
    ]
    assert audit.entries == len(story.entries)
    assert (await desk.replay(story, at=claim, explain=run_id)).timeline[-1].seq == claim


@pytest.mark.parametrize(
    ("question", "code"), [({"at": 9999}, "replay.unknown_entry"), ({"explain": "x"}, "run.unknown")]
)
async def test_a_question_about_what_is_not_there_is_refused(story, desk, question, code):
    with pytest.raises(api.Refusal, match=code):
        await desk.replay(story, **question)


async def test_a_report_never_replaces_the_log(story, desk):
    with pytest.raises(api.Refusal, match="would replace"):
        await desk.replay(story, report=desk.folder / "log.jsonl")


async def test_a_cancelled_replay_stops_reading(story, desk):
    reading, cancelled = threading.Event(), threading.Event()

    def pause(done, total):
        reading.set()
        cancelled.wait(60)

    replay = asyncio.create_task(desk.replay(story, on_progress=pause, report=desk.folder / "report.html"))
    await asyncio.to_thread(reading.wait, 60)
    replay.cancel()
    await asyncio.wait([replay])
    cancelled.set()
    await asyncio.get_running_loop().shutdown_default_executor()
    assert not (desk.folder / "report.html").exists()


async def test_a_terminal_gets_a_progress_bar_and_an_edit_gets_exit_1(story, desk):
    lines, run_id = export_of(story), story.ids["verified"]
    lines[2] = lines[2].replace(b'"keys_at":1', b'"keys_at":2')
    await desk.replay(story, lines)
    ours, theirs = pty.openpty()
    command = [*HANDFAST, "replay", "log.jsonl", "--trust", "trust.json"]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, cwd=desk.folder, stdout=subprocess.PIPE, stderr=theirs, env=environment) as replay:
        os.close(theirs)
        shown = b""
        with os.fdopen(ours, "rb", buffering=0) as terminal, suppress(OSError):
            while piece := terminal.read(4096):
                shown += piece
        printed = replay.stdout.read().decode()
    assert b"Replaying" in shown
    assert replay.returncode == 1
    assert f"Line 3, run {run_id}: It does not match its signature." in printed
    assert "[rule.signature]" in printed
