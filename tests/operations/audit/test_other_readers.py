"""The formats, as read by software that shares no code with Handfast."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.support.exports import export_of
from tests.support.history import History, referral

SCRIPT = Path(__file__).parents[3] / "docs/examples/verify-export.mjs"


def node(desk, log, lines):
    desk.trust.write_text(log.trust.model_dump_json())
    done = subprocess.run(["node", SCRIPT, desk.write("log.jsonl", lines), desk.trust], capture_output=True, text=True)
    return done.returncode, done.stdout.strip() or done.stderr


def test_node_verifies_the_signatures_and_the_checkpoint(story, desk):
    verdict = f"{len(story.entries)} entries and 4 receipts are signed, and the checkpoint covers them: "
    assert node(desk, story, export_of(story)) == (0, verdict + story.ledger.chain)


def test_node_reads_odd_names_and_windows_line_ends(desk):
    log = History()
    log.request(referral(name='é😀\x1b\n\u2028,"event":'))
    log.withhold("intake")
    log.receipt()
    lines = [b"\xef\xbb\xbf", *(line[:-1] + b"\r\n" for line in export_of(log))]
    assert node(desk, log, lines)[0] == 0


@pytest.mark.parametrize("edit", ["changed", "cut", "last dropped"])
def test_node_finds_an_edit(story, desk, edit):
    lines = export_of(story)
    edited, problem = {
        "changed": ([line.replace(b'"keys_at":1', b'"keys_at":2') for line in lines], "line 3: bad signature"),
        "cut": (lines[:-1], "no closing checkpoint"),
        "last dropped": (lines[:-2] + lines[-1:], "the checkpoint covers other entries"),
    }[edit]
    code, printed = node(desk, story, edited)
    assert code == 1
    assert printed.endswith(problem)


def test_jq_reads_the_events(story, desk):
    query = 'select(.event.type == "handfast.check.v1") | .event.data.verdict'
    printed = subprocess.check_output(["jq", query, desk.write("log.jsonl", export_of(story))], text=True)
    verdicts = [json.loads(line) for line in printed.splitlines()]
    assert verdicts == ["confirmed", "confirmed", "indeterminate", "confirmed", "refuted"]
