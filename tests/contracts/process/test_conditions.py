"""Given a test as an author writes it, and a value, then the test holds, fails, or cannot be told."""

import pytest

from handfast.contracts.documents import parse_yaml
from handfast.contracts.encoding import Model
from handfast.contracts.process.conditions import Condition, all_hold
from handfast.contracts.values.typed import Value
from tests.support.checks import refused

NOON = "2026-03-04T12:00:00Z"


class Written(Model):
    test: Condition


def condition(text):
    """As it is after its way through a parent's file and the log."""
    written = parse_yaml(Written, f"test: {text}".encode(), "spec")
    assert Written.model_validate_json(written.model_dump_json()) == written
    return written.test


@pytest.mark.parametrize(
    ("declared", "test", "meets", "fails"),
    [
        ("text", "gold", ["gold"], ["Gold", "gold "]),
        ("text", "007", ["007"], ["7"]),
        ("text", "NO", ["NO"], ["false", "no"]),
        ("text", "[gold, silver]", ["gold", "silver"], ["tin"]),
        ("text", "{not: gold}", ["tin"], ["gold"]),
        ("text", "{not: [gold, silver]}", ["tin"], ["silver"]),
        ("text", "{present: true}", ["0", "false"], ["", "  "]),
        ("text", "{present: false}", ["", "  "], ["0"]),
        ("boolean", "true", ["true", "TRUE"], ["false"]),
        ("boolean", "False", ["false"], ["true"]),
        ("boolean", "{not: true}", ["false"], ["true"]),
        ("boolean", "{present: true}", ["false"], []),
        ("integer", "9007199254740993", ["9007199254740993"], ["9007199254740992"]),
        ("integer", "{at_least: 10}", ["10", "100"], ["9", "-11"]),
        ("integer", "{below: 0}", ["-1"], ["0"]),
        ("integer", "{at_least: 1, below: 4, not: 2}", ["1", "3"], ["0", "2", "4"]),
        ("decimal", "125.10", ["125.1", "125.100"], ["125.11"]),
        ("decimal", "{not: [0, 1]}", ["0.5"], ["0.00"]),
        ("decimal", "{at_least: 0.1}", ["0.10"], ["0.09999999999999999999999999999999"]),
        ("decimal", "{below: 1000}", ["999.99"], ["1000.00"]),
        ("date", "[2026-03-04]", ["2026-03-04"], ["2026-04-03"]),
        ("date", "{at_least: 2026-03-04}", ["2026-03-04", "2027-01-01"], ["2026-03-03"]),
        ("date", "{below: 2026-03-04}", ["2025-12-31"], ["2026-03-04"]),
        ("datetime", NOON, ["2026-03-04T07:00:00-05:00"], ["2026-03-04T12:00:00+01:00"]),
        ("datetime", f"{{at_least: '{NOON}'}}", ["2026-03-04T08:00:00-05:00"], ["2026-03-04T12:30:00+01:00"]),
        ("datetime", f"{{below: '{NOON}'}}", ["2026-03-04T11:59:59.9999999Z"], [NOON]),
        ("list", "{present: true}", ['["a"]', '[" "]'], ["[]", "[ ]", "[\n]\n"]),
    ],
)
def test_a_value_is_compared_by_its_declared_type(declared, test, meets, fails):
    assert list(condition(test).problems(declared)) == []
    answers = [condition(test).holds(Value("text", text), declared) for text in (*meets, *fails)]
    assert answers == [True] * len(meets) + [False] * len(fails)


@pytest.mark.parametrize("test", ["1", "[1, 2]", "{not: 1}", "{at_least: 1}", "{below: 1}", "{present: true}"])
@pytest.mark.parametrize("declared", ["integer", None])
def test_an_absent_value_meets_only_present_false(test, declared):
    assert condition(test).holds(None, declared) is False
    assert condition("{present: false}").holds(None, declared) is True


@pytest.mark.parametrize(
    ("test", "fact", "answer"),
    [
        ("gold", Value("text", "gold"), True),
        ("gold", Value("text", "tin"), False),
        ("true", Value("boolean", "true"), True),
        ("true", Value("integer", "1"), True),
        ("true", Value("integer", "0"), False),
        ("true", Value("text", "Y"), None),
        ("{not: true}", Value("text", "Y"), None),
        ("gold", Value("boolean", "true"), None),
        ("5", Value("decimal", "5.00"), True),
        ("5", Value("text", "5"), True),
        ("5", Value("text", "5.00"), None),
        ("gold", Value("integer", "5"), None),
        ("[gold, 5]", Value("integer", "5"), True),
        (NOON, Value("text", "2026-03-04T13:00:00+01:00"), None),
        ("{at_least: 10}", Value("text", "12.5"), True),
        ("{at_least: 10}", Value("integer", "9"), False),
        ("{at_least: 10}", Value("text", "many"), None),
        ("{below: 2026-03-04}", Value("text", "2026-03-03"), True),
        ("{below: 2026-03-04}", Value("text", "03/03/2026"), None),
        (f"{{below: '{NOON}'}}", Value("text", "2026-03-04T11:00:00"), None),
    ],
)
def test_a_fact_with_no_declared_type_is_never_guessed_at(test, fact, answer):
    assert condition(test).holds(fact, None) is answer


def test_one_plain_no_outweighs_any_doubt():
    assert [all_hold(answers) for answers in ([], [True, None], [None, False])] == [True, None, False]


@pytest.mark.parametrize(
    ("test", "saying"),
    [
        ("{}", "give a value"),
        ("[]", "the list is empty"),
        ("~", "{present: false}"),
        ("[[a]]", "one value"),
        ("{equals: a}", "no such test"),
        ("{present: false, not: a}", "could never hold"),
        ("{at_least: 2, below: 1}", "could never hold"),
        ("{at_least: 2, below: 2026-01-01}", "of its type"),
        ("{below: soon}", "a number, a date, or a time"),
        ("{below: '2026-03-04T12:00:00'}", "with its zone"),
    ],
)
def test_a_test_that_means_nothing_is_refused(test, saying):
    with refused("file.invalid", saying):
        condition(test)


def test_a_coded_value_is_tested_only_against_its_codes():
    assert list(condition("[urgent, rush]").problems("text", ("routine", "urgent"))) == [
        "it is one of routine, urgent, and never 'rush'"
    ]
