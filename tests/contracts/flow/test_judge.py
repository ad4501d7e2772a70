import json

import pytest

from handfast.contracts.flow import judge
from handfast.contracts.flow.workflow import FlowEffect
from handfast.contracts.refusal import Refusal
from handfast.contracts.values.records import Table, load_exact

WRITTEN = {"kind": "record_written", "match": {"ref": {"param": "ref"}}}
NOTE = {"kind": "field_equals", "match": {"ref": {"param": "ref"}}, "field": "note", "value": {"param": "note"}}
OURS, OTHER = {"id": 1, "ref": "P1", "note": "old"}, {"id": 2, "ref": "P2", "note": "old"}
SAVED = OURS | {"note": "new"}


def table(records):
    if records is None:
        raise Refusal("read.failed", "", "")
    found = Table(["id"])
    for record in load_exact(json.dumps(records).encode()):
        found.add(record)
    return found


def check(effects, before, after, **texts):
    """As the verifier goes about it: `halted` before the save, or a verdict after it."""
    effects, texts = [FlowEffect.model_validate(each) for each in effects], {"ref": "P1", "note": "new"} | texts
    try:
        judge.check_baseline(effects, texts, table(before))
    except Refusal as refusal:
        return "halted", refusal.code
    try:
        found = judge.judge(effects, texts, table(before), table(after), ["id"])
    except Refusal as refusal:
        return "indeterminate", refusal.code
    return found.verdict, found.reason.code if found.reason else sorted(found.facts)


def test_on_flows_own_cases_we_confirm_nothing_that_it_does_not(openadapt):
    cases = json.loads((openadapt / "effects/cases.json").read_text())
    ours = {case["name"]: check([case["effect"]], case["before"], case["after"])[0] for case in cases}
    assert len(ours) == 20
    assert {
        case["name"]: (case["verdict"], ours[case["name"]]) for case in cases if case["verdict"] != ours[case["name"]]
    } == {
        "preexisting_counts": ("confirmed", "halted"),
        "no_baseline": ("confirmed", "halted"),
        "key_filter": ("confirmed", "refuted"),
        "new_only_no_baseline": ("indeterminate", "halted"),
        "set_no_baseline": ("indeterminate", "halted"),
    }


def new_set(*refs):
    return {"kind": "exact_new_set", "expected_count": len(refs), "new_records": [{"ref": ref} for ref in refs]}


BY_KEY = {"kind": "record_written", "match": {"id": "1", "note": {"param": "note"}}}
MAPPED = NOTE | {"value": {"param": "note", "map": {"New": "new"}}}


@pytest.mark.parametrize(
    ("effects", "before", "after", "expected"),
    [
        ([WRITTEN, NOTE], [OTHER], [OTHER, SAVED], ("confirmed", ["note", "ref"])),
        ([WRITTEN, NOTE], [OURS], [SAVED], ("confirmed", ["note", "ref"])),
        ([NOTE], [OURS], [OURS], ("refuted", "check.wrong")),
        ([NOTE], [SAVED], [SAVED], ("halted", "baseline.already_there")),
        ([NOTE], [OURS, OURS | {"id": 3}], [], ("halted", "baseline.no_target")),
        ([NOTE], [OURS], [SAVED | {"owner": "x"}], ("refuted", "check.changed")),
        ([NOTE], [OURS, OTHER], [SAVED, OTHER | {"note": "new"}], ("refuted", "check.changed")),
        ([WRITTEN], [], [OURS, OTHER], ("refuted", "check.added")),
        ([WRITTEN | {"forbid_collateral_loss": False}], [OTHER], [OURS], ("refuted", "check.lost")),
        # Another patient's record, overwritten with our reference.
        ([WRITTEN], [OTHER], [OTHER | {"ref": "P1"}], ("refuted", "check.changed")),
        ([BY_KEY], [OURS], [SAVED], ("confirmed", ["note"])),
        ([BY_KEY | {"forbid_collateral_change": True}], [OURS], [SAVED], ("refuted", "check.changed")),
        # One of two records is there from before, so dropping its save could not be seen.
        ([WRITTEN, WRITTEN | {"match": {"ref": "P2"}}], [OURS], [OURS, OTHER], ("halted", "baseline.already_there")),
        ([WRITTEN | {"count_new_only": True}], [OURS], [OURS, OURS | {"id": 3}], ("confirmed", ["ref"])),
        ([WRITTEN | {"expected_count": 0}], [OURS, OTHER], [OTHER], ("confirmed", [])),
        ([WRITTEN | {"expected_count": 0}], [OURS], [OURS], ("refuted", "check.remains")),
        ([NOTE | {"value": "draft"}, NOTE], [], [SAVED], ("confirmed", ["note", "ref"])),
        ([NOTE, NOTE | {"value": "old"}], [], [OURS], ("confirmed", ["ref"])),
        ([WRITTEN | {"value": {"param": "note"}}], [], [OURS], ("confirmed", ["ref"])),
        ([new_set("P1", "P1")], [], [OURS, OURS | {"id": 3}], ("confirmed", [])),
        ([new_set("P1", "P2")], [], [OURS, OURS | {"id": 3}], ("refuted", "check.duplicate")),
        ([MAPPED], [], [SAVED], ("halted", "baseline.unclear")),
        ([WRITTEN | {"match": {"ref": "None"}}], [], [{"id": 1}], ("refuted", "check.wrong")),
    ],
)
def test_a_save_is_confirmed_only_if_it_made_its_records_right_and_did_nothing_else(effects, before, after, expected):
    assert check(effects, before, after) == expected


def test_a_mapped_value_is_compared_as_it_is_stored():
    assert check([MAPPED], [], [SAVED], note="New") == ("confirmed", ["note", "ref"])
