from decimal import Decimal

import pytest

from handfast.contracts.values.params import MAX_INPUT_BYTES, as_texts
from handfast.contracts.values.records import cell_of, dump_exact, field, load_exact, without
from handfast.contracts.values.typed import Value, compare
from tests.support.checks import bind, capability, refused

LATE_EVENING = "2026-03-04T23:30:00-05:00"


@pytest.mark.parametrize(
    ("type", "expected", "found", "answer"),
    [
        ("integer", "9007199254740993", 9007199254740993, True),
        ("integer", "9007199254740993", 9007199254740992, False),
        ("integer", "9007199254740993", float(9007199254740993), False),
        ("text", "9007199254740993", 9007199254740992, False),
        ("text", "00123", "00123", True),
        ("text", "00123", 123, False),
        ("integer", "123", "00123", False),
        ("integer", "1", True, False),
        ("text", "knee", "Knee", False),
        ("text", "knee", "knee ", False),
        ("text", "knee", None, False),
        ("decimal", "125.10", 125.1, True),
        ("decimal", "125.10", 125.11, False),
        ("decimal", "125.10", "125,10", None),
        ("decimal", "125.10", b"125.10", True),
        ("decimal", "125.10", Decimal("125.1000"), True),
        ("decimal", "125.10", "", False),
        ("decimal", "125.10", float("nan"), None),
        ("decimal", "0.3", 0.1 + 0.2, False),
        ("decimal", "1." + "0" * 40 + "1", 1, False),
        ("datetime", LATE_EVENING, "2026-03-05T04:30:00.0000000Z", True),
        ("datetime", LATE_EVENING, "2026-03-05T04:30:00.0000001Z", False),
        ("datetime", LATE_EVENING, "2026-03-05 04:30:00+00", True),
        ("datetime", LATE_EVENING, "2026-03-04T23:30:00Z", False),
        ("datetime", LATE_EVENING, "2026-03-04T23:30:00", None),
        ("date", "2026-03-04", "2026-03-04", True),
        ("date", "2026-03-04", "2026-04-03", False),
        ("date", "2026-03-04", "03/04/2026", None),
        ("boolean", "true", 1, True),
        ("boolean", "true", "False", False),
        ("boolean", "false", "N", None),
        ("text", "a", ["a"], True),
        ("text", "a", ["b", "c"], False),
        ("text", "a", ["a", "c"], None),
        ("text", "a", [], False),
        ("text", "a", {"value": "a"}, None),
    ],
)
def test_a_value_compares_by_its_declared_type(type, expected, found, answer):
    assert compare(Value.parse(type, expected), cell_of(found)) is answer


@pytest.mark.parametrize(("found", "answer"), [(None, True), ("", True), ([], True), (0, False), (False, False)])
def test_an_absent_value_is_held_only_by_an_empty_field(found, answer):
    assert compare(None, cell_of(found)) is answer


@pytest.mark.parametrize(
    ("type", "text"),
    [
        ("integer", "007"),
        ("integer", "1_000"),
        ("integer", "\u0661"),
        ("integer", "1\n"),
        ("decimal", "1,5"),
        ("decimal", "1e3"),
        ("decimal", "NaN"),
        ("boolean", "yes"),
        ("date", "2026-02-30"),
        ("datetime", "2026-03-04T09:30:00"),
        ("text", "a\0b"),
    ],
)
def test_a_parameter_that_is_not_spelled_as_its_type_is_refused_without_being_quoted(type, text):
    with refused("param.mistyped", "given") as caught:
        bind(capability(f"params: {{given: {type}}}"), given=text)
    assert text not in str(caught.value).replace("2026-03-04T09:30:00-05:00", "")


def test_json_keeps_every_digit():
    text = b'{"id":9007199254740993,"amount":125.10,"tiny":1.000E-245,"mrn":"00123"}'
    assert dump_exact(load_exact(text)) == text


def test_a_small_decimal_from_a_database_is_spelled_as_a_parameter_must_be():
    assert cell_of(Decimal("0.00000001")) == "0.00000001"


LINES = capability("params: {lines: [{code: text, amount: decimal, note: optional text}]}")


@pytest.mark.parametrize(
    ("lines", "code", "saying"),
    [
        ("not json", "param.mistyped", "a JSON list"),
        ('{"code": "A"}', "param.mistyped", "a JSON list"),
        ("[" * 5000, "param.mistyped", "a JSON list"),
        ('[{"code": "A", "amount": 1, "amount": 2}]', "param.mistyped", "a JSON list"),
        ('[{"code": "A"}]', "param.missing", "lines[0].amount"),
        ('[{"code": "A", "amount": "1,5"}]', "param.mistyped", "lines[0].amount"),
        ('[{"code": "A", "amount": 1, "extra": 1}]', "param.mistyped", "only the fields code, amount, note"),
        ([{"code": "A", "amount": 0.1}], "param.mistyped", "float"),
    ],
    ids=range(8),
)
def test_a_bad_list_is_refused_by_its_place(lines, code, saying):
    with refused(code, saying):
        bind(LINES, lines=lines)


def test_parameters_past_the_limit_are_refused():
    assert as_texts({"note": "x" * MAX_INPUT_BYTES})
    with refused("param.too_large"):
        as_texts({"note": "x" * MAX_INPUT_BYTES, "more": "x"})


RECORD = {
    "a.b": "dotted",
    "one": [{"text": "only"}],
    "ids": [{"system": "http://a.example/mrn", "value": "1", "main": True}, {"system": "b", "value": "2"}],
}


@pytest.mark.parametrize(
    ("path", "found"),
    [
        ("a.b", "dotted"),
        ("one.text", "only"),
        ("ids.value", ["1", "2"]),
        ("ids.1.value", "2"),
        ("ids[system=http://a.example/mrn].value", "1"),
        ("ids[main=true].value", "1"),
        ("ids[system=c].value", None),
        ("ids.2.value", None),
        ("one.text.deeper", None),
    ],
)
def test_a_path_finds_its_field_and_can_leave_it_out(path, found):
    assert field(RECORD, path) == found
    assert field(without(RECORD, path), path) is None


def test_leaving_out_a_picked_item_keeps_its_neighbours():
    assert field(without(RECORD, "ids[system=b].value"), "ids.value") == "1"
