import pytest
from hypothesis import given
from hypothesis import strategies as st

from handfast.contracts.capability.scope import scope_text
from tests.support.checks import bind, capability

WITH_RULE = """
params: {who: text}
scope: "{who}"
reads: {people: {kind: rest, key: id, path: /people, stored_as: {number: RULE}}}
identity: {people: {number: "{who}"}}
"""
BY_TEXT = capability(WITH_RULE.replace("RULE", "zero_padded"))


def scope(who, declared=BY_TEXT):
    return scope_text(declared.interface, bind(declared, who=who))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Old@Example.org", "old@example.org"),
        ("R-1", " R-1       "),
        ("(555) 010-0199", "5550100199"),
        ("000123", "123"),
        ("Jos\u00e9", "JOSE\u0301"),
        ("Jos\u00e9", "Jose"),
        ("a\r\nb", "a\nb"),
        ("{A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11}", "a0eebc999c0b4ef8bb6d6bb9bd380a11"),
    ],
)
def test_spellings_that_a_system_may_take_for_one_share_a_turn(one, other):
    assert scope(one) == scope(other)


def test_other_records_do_not():
    names = ["1", "10", "100", "101", "11", "P-1", "P-10", "Q-1", "\u5c71\u7530", "\u7530\u4e2d"]
    assert len(set(map(scope, names))) == len(names)


@pytest.mark.parametrize("text", ['params: {who: text}\nscope: "{who}"', WITH_RULE.replace("RULE", "caseless")])
def test_with_no_looser_rule_a_scope_and_its_interface_are_as_released(text):
    declared = capability(text)
    assert [scope(who, declared) for who in (" P-01 ", "P1", "00123")] == ["p-01", "p1", "00123"]
    assert "loose_scope" not in declared.interface.model_dump()


def test_a_number_shares_its_turn_with_its_text():
    assert scope("123", capability('params: {who: integer}\nscope: "{who}"')) == scope("00123")


@given(st.text(st.characters(exclude_categories=["Cs", "Cc"])))
def test_scopes_that_differ_in_case_or_padding_are_one(text):
    assert scope(text) == scope(text.strip().casefold())
