"""Whoever holds an export, and no key, cannot change what it says."""

import json
from contextlib import closing

import pytest
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st

from handfast.contracts.encoding import b64
from handfast.events.audit import export
from handfast.events.audit.folded_log import FoldedLog
from handfast.events.audit.replay import Auditor
from tests.support.exports import export_of, found


def replayed(story, lines):
    with closing(FoldedLog(story.trust)) as folded:
        auditor = Auditor(folded)
        auditor.read(lines)
        return auditor.finish()


def renumbered(lines):
    """What a careful forger would do after moving lines."""
    header, *entries, last = map(json.loads, lines)
    fixed = [header, *(entry | {"seq": seq} for seq, entry in enumerate(entries, 1)), last]
    return [json.dumps(line).encode() + b"\n" for line in fixed]


def meaning(line):
    try:
        return repr(json.loads(line))
    except ValueError:
        return None


def line_of(lines, *parts):
    return next(number for number, line in enumerate(lines, 1) if all(part.encode() in line for part in parts))


def test_the_unedited_export_holds(story):
    audit = replayed(story, export_of(story))
    assert audit.findings == []
    assert audit.receipts == {"VERIFIED": 1, "HALTED": 1, "RECONCILIATION_REQUIRED": 2}
    assert (audit.entries, audit.open_runs, audit.unresolved_runs) == (len(story.entries), 1, 1)
    assert replayed(story, renumbered(export_of(story))).holds


@settings(max_examples=150, phases=[Phase.generate])
@given(st.randoms(use_true_random=True))
def test_any_byte_changed_dropped_or_added_is_found_at_its_own_line(story, random):
    lines = export_of(story)
    index = random.randrange(len(lines))
    line = lines[index]
    at = random.randrange(min(random.choice([160, len(line)]), len(line) - 1))  # Often outside the signed event.
    put = bytes([random.choice(b'0123456789abcdef"{}:,._=\\\x00\xff')])
    lines[index] = line[:at] + random.choice([put, b"", put + line[at : at + 1]]) + line[at + 1 :]
    assume(meaning(lines[index]) != meaning(line))

    assert replayed(story, lines).findings[0].line == index + 1


@pytest.mark.slow
@settings(max_examples=60, phases=[Phase.generate])
@given(st.randoms(use_true_random=True))
def test_any_rearrangement_is_found_even_with_the_lines_renumbered(story, random):
    original = export_of(story)
    lines = list(original)
    first, second = random.sample(range(1, len(lines) - 1), 2)
    match random.choice(["drop", "repeat", "swap", "move", "drop a run", "cut"]):
        case "drop":
            del lines[first]
        case "repeat":
            lines.insert(second, lines[first])
        case "swap":
            lines[first], lines[second] = lines[second], lines[first]
        case "move":
            lines.insert(second, lines.pop(first))
        case "drop a run":
            subject = f".{random.choice(list(story.ids.values()))}.".encode()
            lines = [line for line in lines if subject not in line]
        case "cut":
            del lines[first:-1]

    changed_at = next(number for number, (a, b) in enumerate(zip(lines, original, strict=False), 1) if a != b)
    assert replayed(story, lines).findings[0].line == changed_at
    assert not replayed(story, renumbered(lines)).holds
    assert replayed(story, original[:first]).findings[0].reason.code == "export.incomplete"


def test_an_edit_is_one_finding_for_its_run_with_the_rule(story):
    lines, run_id = export_of(story), story.ids["in doubt"]
    number = line_of(lines, f"hf.billing.check.{run_id}")
    lines[number - 1] = lines[number - 1].replace(b'"refuted"', b'"confirmed"')
    audit = replayed(story, lines)
    assert found(audit) == [(number, run_id, "rule.signature"), (len(lines), None, "rule.checkpoint")]
    assert audit.closed_at is None


def test_a_dropped_line_names_the_run_that_lost_it(story):
    lines, run_id = export_of(story), story.ids["verified"]
    number = line_of(lines, f"hf.emr.check.{run_id}")
    del lines[number - 1]
    assert found(replayed(story, lines)) == [(number, None, "export.sequence"), (number + 1, run_id, "rule.cause")]


def test_the_tail_cannot_be_cut_back_to_a_checkpoint_inside_the_log(story):
    lines = export_of(story)
    number = line_of(lines, "hf._.checkpoint")
    cut = [*lines[: number - 1], export.entry_line(story.entries[number - 2], closing=True)]
    assert found(replayed(story, cut)) == [(number, None, "export.incomplete")]


@pytest.mark.parametrize(
    "disguise",
    [
        lambda line, entry: line.replace(b'"event":', b'"event":{"data":"a decoy"},"event":'),
        lambda line, entry: line.replace(b'"subject":', b'"raw":null,"subject":', 1),
        lambda line, entry: line.partition(b'"event":')[0] + b'"raw":"%b"}\n' % b64(entry.data).encode(),
        lambda line, entry: line.replace(b'"seq":2', b'"seq":2.0'),
        lambda line, entry: b"[" * 100_000 + b"\n",
    ],
    ids=["a repeated name", "an added field", "hidden from jq", "another number", "deep nesting"],
)
def test_a_line_that_readers_could_take_in_two_ways_is_refused(story, disguise):
    lines = export_of(story)
    lines[2] = disguise(lines[2], story.entries[1])
    assert [(line, code) for line, _, code in found(replayed(story, lines))] == [(3, "export.malformed")]


@pytest.mark.parametrize(
    "saved",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: data.replace(b"\n", b"\r"),
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.rstrip(),
        lambda data: data + b"\n\n",
    ],
    ids=["CRLF", "CR", "BOM", "no final newline", "blank lines"],
)
async def test_line_ends_and_a_bom_do_not_matter(story, desk, saved):
    audit = await desk.replay(story, [saved(b"".join(export_of(story)))])
    assert (audit.findings, audit.entries) == ([], len(story.entries))


@pytest.mark.parametrize("data", [b"", b"\n", b"\xff\xfe{\x00}\x00", b"x" * (export.MAX_LINE_BYTES + 1)], ids=len)
async def test_a_file_that_is_no_export_is_a_finding_at_its_first_line(story, desk, data):
    assert found(await desk.replay(story, [data])) == [(1, None, "export.malformed")]
