"""`stored_as`: what each rule takes for the same value, and where no rule applies."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from handfast.contracts.capability.definition import READS
from handfast.contracts.capability.scope import scope_text
from handfast.contracts.values.records import cell_of
from handfast.contracts.values.stored_as import StoredAs
from handfast.contracts.values.typed import Value
from tests.support.checks import bind, capability, judged, refused

UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
BERLIN = "{zone: Europe/Berlin}"


def reading(rules):
    return capability(f"reads: {{it: {{kind: rest, key: id, path: /, stored_as: {{field: {rules}}}}}}}").reads["it"]


@pytest.mark.parametrize(
    ("rules", "type", "given", "held", "same"),
    [
        ("caseless", "text", "Ana.Ruiz@Example.org", "ana.ruiz@example.org", True),
        ("caseless", "text", "Stra\u00dfe", "STRASSE", True),
        ("caseless", "text", "Ana", "ana ", False),
        ("caseless", "text", "Jos\u00e9", "jose", False),
        ("caseless", "text", "Ana", ["ANA"], True),
        ("caseless", "text", "Ana", ["ANA", "Bo"], None),
        ("caseless", "text", "Ana", None, False),
        ("trimmed", "text", " R-1\t", "R-1\u00a0 ", True),
        ("trimmed", "text", "R 1", "R1", False),
        ("trimmed", "decimal", "125.10", "  125.1", True),
        ("trimmed", "date", "2026-03-04", "2026-03-04  ", True),
        ("trimmed", "text", None, "   ", True),
        ("padded", "text", "R-1", "R-1       ", True),
        ("padded", "text", "R-1", " R-1", False),
        ("single_spaced", "text", "Ana  Ruiz\n", "Ana Ruiz", True),
        ("zero_padded", "text", "123", "0000123", True),
        ("zero_padded", "text", "00123", 123, True),
        ("zero_padded", "text", "123", "1230", False),
        ("zero_padded", "text", "0", "000", True),
        ("zero_padded", "integer", "123", "00123", True),
        ("zero_padded", "decimal", "0.5", "000.50", True),
        ("zero_padded", "decimal", "0.5", "0.05", False),
        ("unicode", "text", "Jos\u00e9", "Jose\u0301", True),
        ("unicode", "text", "10\u00b2", "102", False),
        ("[unaccented, caseless]", "text", "Pe\u00f1a", "PENA", True),
        ("line_ends", "text", "a\nb\n", "a\r\nb\r", True),
        ("line_ends", "text", "a\n\nb", "a\r\nb", False),
        ("uuid", "text", f"{{{UUID.upper()}}}", UUID.replace("-", ""), True),
        ("uuid", "text", "A-1", "a1", False),
        ('{without: "-. ()"}', "text", "(555) 010-0199", "555.010.0199", True),
        ('{without: "-. ()"}', "text", "555-010-0199", "5550100198", False),
        ('{without: "."}', "text", "E11.9", "E119", True),
        ('[caseless, {without: " "}]', "text", "de89 3704 0044", "DE8937040044", True),
        ('{without: "-"}', "text", "--", "", None),
        ('{without: "."}', "text", "1.50", "150", None),
        ('{without: ","}', "text", "1,50 EUR", "15,0 EUR", None),
        ('{without: "-"}', "text", "-5", "5", None),
        ('{without: "/"}', "text", "1/11/2026", "11/1/2026", None),
        ('{without: "-"}', "text", "2026-03-04", "20260304", True),
        ('{without: "+-"}', "text", "2026-03-04T09:30-05:00", "2026-03-04T09:30+05:00", None),
        ('{without: ","}', "decimal", "1250.10", "1,250.10", True),
        ('{without: ","}', "decimal", "12510", "125,10", None),
        ('{without: ".,"}', "decimal", "1250", "1,250", None),
        ('{without: "."}', "decimal", "1250", "1.250", False),
        ('{without: "-"}', "integer", "5", "-5", False),
        ('{without: "-"}', "integer", "1234", "12-34", None),
        ("false_for_empty", "text", None, False, True),
        ("false_for_empty", "text", "", False, True),
        ("false_for_empty", "text", "false", False, False),
        ("false_for_empty", "text", None, True, False),
        ("false_for_empty", "decimal", "0", False, False),
        ("false_for_empty", "date", "2026-03-04", False, False),
        ("false_for_empty", "boolean", "false", False, True),
        ("{date: microsoft}", "date", "2026-03-04", "/Date(1772582400000+0000)/", True),
        ("{date: microsoft}", "date", "2026-03-05", "/Date(1772582400000)/", False),
        ("{date: microsoft}", "date", "2026-03-04", "/Date(1772578800000+0100)/", True),
        ("{date: microsoft}", "date", "2026-03-03", "/Date(1772578800000)/", None),
        ("{date: microsoft}", "date", "1969-12-31", "/Date(-86400000)/", True),
        ("{date: microsoft}", "text", "2026-03-04", "/Date(1772582400000)/", True),
        ("{date: microsoft}", "datetime", "2026-03-04T00:00:00.001Z", "/Date(1772582400001+0500)/", True),
        ("{date: microsoft}", "datetime", "2026-03-04T00:00:00.0011Z", "/Date(1772582400001)/", False),
        ("{date: microsoft}", "date", "2026-03-04", "/Date(999999999999999)/", None),
        ("{date: microsoft, zone: Europe/Berlin}", "date", "2026-03-04", "/Date(1772578800000)/", True),
        ("{date: unix}", "datetime", "2026-03-04T01:00:00+01:00", 1772582400, True),
        ("{date: unix}", "datetime", "2026-03-04T00:00:00Z", "1e9999", None),
        ("{date: unix_ms}", "datetime", "1969-12-31T23:59:59.750Z", -250, True),
        ('{date: "%d/%m/%Y"}', "date", "2026-03-04", "4/3/2026", True),
        ('{date: "%d/%m/%Y"}', "date", "2026-03-04", "03/04/2026", False),
        ('{date: "%d/%m/%Y"}', "date", "2026-03-04", "", False),
        ('{date: "%d/%m/%Y"}', "datetime", "2026-03-04T00:00:00Z", "04/03/2026", None),
        ('{date: "%Y-%d-%m"}', "date", "2026-03-04", "2026-03-04", False),
        ('{date: "%Y%m%d"}', "date", "2026-11-01", 20261101, True),
        ('{date: "%Y%m%d"}', "date", "2026-11-01", "2026111", None),
        ('{date: "%b %d, %Y %I:%M %p", zone: "-05:00"}', "datetime", "2026-03-05T04:30Z", "Mar 4, 2026 11:30 PM", True),
        ('{date: "%d.%m.%Y %H:%M", zone: UTC}', "datetime", "2026-03-04T09:30:15Z", "04.03.2026 09:30", False),
        ('{date: "%d.%m.%Y %H:%M"}', "datetime", "2026-03-04T09:30:00Z", "04.03.2026 09:30", None),
        ("{date: iso}", "date", "2026-03-04", "2026-03-04T00:00:00", True),
        ("{date: iso}", "date", "2026-03-04", "infinity", False),
        (BERLIN, "datetime", "2026-07-04T07:30:00Z", "2026-07-04 09:30:00", True),
        (BERLIN, "datetime", "2026-07-04T09:30:00Z", "2026-07-04 09:30:00", False),
        (BERLIN, "datetime", "2026-07-04T09:30:00Z", "2026-07-04T09:30:00Z", True),
        (BERLIN, "datetime", "2026-10-25T00:30:00Z", "2026-10-25 02:30:00", None),
        (BERLIN, "datetime", "2026-10-25T01:30:00Z", "2026-10-25 02:30:00", None),
        (BERLIN, "datetime", "2026-10-25T01:30:00Z", "2026-10-25T02:30:00+01:00", True),
        (BERLIN, "datetime", "2026-03-29T01:30:00Z", "2026-03-29 02:30:00", None),
        (BERLIN, "date", "2026-03-04", "2026-03-03T23:00:00Z", True),
    ],
)
def test_a_rule_says_what_is_the_same_value(rules, type, given, held, same):
    rule = reading(rules).table().stored_as["field"]
    assert rule.compare(None if given is None else Value.parse(type, given), cell_of(held)) is same


@pytest.mark.parametrize(
    ("rules", "saying"),
    [
        ("lowercase", "a rule is one of caseless, trimmed"),
        ("{withot: x}", "is it `without`"),
        ('{without: "-0"}', "no letter or digit"),
        ('{without: "\u2122"}', "no letter or digit"),
        ('{date: "%d/%m/%y"}', "four digits"),
        ('{date: "%Y-%m"}', "the day"),
        ('{date: "%Y-%m-%d %I:%M"}', "a pattern such as"),
        ('{date: "%Y-%m-%d %H:%S"}', "a pattern such as"),
        ('{date: "%Y-%m-%d %H:%M %Z"}', "a pattern such as"),
        ('{date: "%Y-%m-%d%"}', "a pattern such as"),
        ("{date: DD/MM/YYYY}", "%d/%m/%Y"),
        ("{zone: Mars/Olympus}", "Europe/Berlin"),
        ("{zone: Europe}", "Europe/Berlin"),
        ("{zone: ../passwd}", "Europe/Berlin"),
        ("{zone: localtime}", "Europe/Berlin"),
        ("[{zone: UTC}, {zone: Asia/Tokyo}]", "`zone` is given twice"),
    ],
)
def test_a_rule_that_is_unknown_or_would_lose_part_of_a_value_is_refused(rules, saying):
    with refused("file.invalid", saying):
        reading(rules)


def test_every_kind_of_read_takes_both_fields():
    assert all({"stored_as", "only"} <= spec.model_fields.keys() for spec in READS.values())


WORDS = [name for name, setting in StoredAs.model_fields.items() if setting.annotation is bool]
RULES = st.builds(
    lambda words, without: StoredAs(**dict.fromkeys(words, True), without=without),
    st.sets(st.sampled_from(WORDS)),
    st.none() | st.text("-+.,: ", min_size=1),
)
AMOUNTS = st.builds(
    lambda digits, places: Decimal(digits).scaleb(-places), st.sampled_from([5, -5, 50, 1500, -1500]), st.integers(0, 3)
)


@given(RULES, AMOUNTS, AMOUNTS, st.sampled_from(["decimal", "text"]), st.sampled_from(["f", ",f", "012f"]))
def test_no_rule_makes_two_amounts_equal(rule, one, other, type, spelling):
    assert one == other or not rule.compare(Value(type, format(one, "f")), format(other, spelling))


@given(RULES, st.sampled_from([None, "UTC", "America/New_York"]), st.integers(-600, 600), st.booleans())
def test_no_rule_makes_two_instants_equal(rule, zone, minutes, as_text):
    one = datetime(2026, 11, 1, 6, tzinfo=UTC)
    other = (one + timedelta(minutes=minutes)).isoformat()
    same = (rule | StoredAs(zone=zone)).compare(Value("text" if as_text else "datetime", one.isoformat()), other)
    assert bool(same) == (minutes == 0)


NEAR = st.text("aA\u00e1\u0301\u00df01 -.\r\n", max_size=3)


@given(RULES, NEAR, st.lists(NEAR, min_size=30, max_size=30))
def test_values_that_a_rule_takes_for_one_share_a_scope(rule, one, others):
    read = f"{{kind: rest, key: id, path: /people, stored_as: {{number: {rule.model_dump_json(exclude_none=True)}}}}}"
    identity = 'identity: {people: {number: "{who}"}}'
    declared = capability(f'params: {{who: text}}\nscope: "no {{who}}"\nreads: {{people: {read}}}\n{identity}')
    same = [other for other in others if rule.compare(Value("text", one), other) is not False]
    assert len({scope_text(declared.interface, bind(declared, who=who)) for who in (one, *same)}) == 1


CONTACT = """
params: {email: text, phone: optional text, due: optional date}
reads:
  contacts:
    kind: rest
    key: KEY
    path: /contacts
    stored_as: {email: caseless, phone: false_for_empty, due: {date: microsoft}}
effects:
  contact:
    read: contacts
    change: created
    match: {email: "{email}"}
    expect: {phone: "{phone}", due: "{due}"}
    facts: {held_email: email, held_phone: phone}
"""
OLD = {"id": 1, "email": "old@example.org"}
ANA = {"id": 2, "email": "ana.ruiz@example.org", "phone": False, "due": "/Date(1772582400000+0000)/"}
GIVEN = {"email": "Ana.Ruiz@Example.org", "due": "2026-03-04"}


def adding(after, params=GIVEN, key="id"):
    return judged(capability(CONTACT.replace("KEY", key)), params, {"contacts": [OLD]}, {"contacts": after})


@pytest.mark.parametrize("key", ["id", "email"])
def test_a_save_that_the_system_respelled_is_confirmed_and_its_facts_are_the_records(key):
    judgement = adding([OLD, ANA], key=key)
    assert judgement.verdict == "confirmed"
    assert judgement.facts == {
        "email": Value("text", "ana.ruiz@example.org"),
        "held_email": Value("text", "ana.ruiz@example.org"),
        "due": Value("date", "2026-03-04"),
    }


@pytest.mark.parametrize("key", ["id", "email"])
def test_a_record_in_another_spelling_is_already_there(key):
    with refused("baseline.already_there"):
        adding([OLD], {"email": "Old@Example.org"}, key)


def test_a_second_record_in_another_spelling_is_a_duplicate():
    twin = ANA | {"id": 3, "email": "ANA.RUIZ@example.org"}
    assert adding([OLD, ANA, twin]).reason.code == "check.duplicate"


@pytest.mark.parametrize(("key", "problems"), [("id", ["changed"]), ("email", ["added", "lost"])])
def test_no_rule_applies_to_keys_or_between_the_two_reads(key, problems):
    judgement = adding([OLD | {"email": "OLD@example.org"}, ANA], key=key)
    assert [difference.problem for difference in judgement.differences] == problems


ACCOUNT = """
params: {email: text, amount: decimal}
reads:
  people: {kind: rest, key: id, path: /people, stored_as: {telecom.value: caseless}}
  accounts: {kind: rest, key: id, path: /accounts, stored_as: {owed: {without: ","}}}
identity:
  people: {"telecom[system=email].value": "{email}"}
effects:
  charge: {read: accounts, change: updated, match: {id: "{people.id}"}, add: {owed: "{amount}"}}
"""


def charging(emails, owed):
    people = [{"id": at, "telecom": [{"system": "email", "value": email}]} for at, email in enumerate(emails)]
    before = {"people": people, "accounts": [{"id": 0, "owed": "1,999.50"}]}
    params = {"email": "Ana@Example.org", "amount": "0.50"}
    return judged(capability(ACCOUNT), params, before, {"accounts": [{"id": 0, "owed": owed}]})


def test_rules_hold_for_an_identity_and_a_balance():
    assert charging(["ana@example.org"], "2,000.00").verdict == "confirmed"
    assert charging(["ana@example.org"], "2,000.01").verdict == "refuted"
    with refused("identity.several"):
        charging(["Ana@Example.org", "ana@example.org"], "2,000.00")
