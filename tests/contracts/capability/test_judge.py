"""Given what the reads held before, when they hold this after, then the verdict is that."""

import copy
import json
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.checks import capability, judged, refused


def reads(*names, **keys):
    keys = dict.fromkeys(names, "id") | keys
    return "reads: {" + ", ".join(f"{name}: {{kind: rest, path: /, key: {key}}}" for name, key in keys.items()) + "}\n"


def faults(judgement):
    return [(item.problem, item.read, item.record, item.field) for item in judgement.differences]


def texts(judgement):
    return {name: value.text for name, value in judgement.facts.items()}


REFERRAL = capability(
    reads("patient", "referrals")
    + """
params: {mrn: text, number: text, reason: optional text}
identity: {patient: {mrn: "{mrn}"}}
effects:
  referral:
    read: referrals
    change: created
    match: {number: "{number}"}
    expect: {patient_id: "{patient.id}", reason: "{reason}"}
    facts: {patient_id: patient_id, referral_id: id}
"""
)
PATIENTS = [{"id": 9007199254740993, "mrn": "00123"}, {"id": 9007199254740992, "mrn": "123"}]
OLD = {"id": 1, "number": "R-0", "patient_id": 9007199254740993, "reason": "hip"}
NEW = {"id": 2, "number": "R-1", "patient_id": 9007199254740993, "reason": "knee"}


def refer(after, before=(OLD,), patients=PATIENTS, **changes):
    params = {"mrn": "00123", "number": "R-1", "reason": "knee"} | changes
    return judged(REFERRAL, params, {"patient": patients, "referrals": before}, {"referrals": after})


def test_a_clean_save_is_confirmed_and_its_exact_text_crosses():
    assert texts(refer([NEW, OLD])) == {
        "patient_id": "9007199254740993",
        "referral_id": "2",
        "number": "R-1",
        "reason": "knee",
    }


@pytest.mark.parametrize(
    ("after", "found"),
    [
        ([OLD], ("missing", "referrals", None, None)),
        ([OLD, NEW | {"reason": None}], ("wrong", "referrals", "2", "reason")),
        ([OLD, NEW | {"patient_id": 9007199254740992}], ("wrong", "referrals", "2", "patient_id")),
        ([OLD, NEW, NEW | {"id": 3}], ("duplicate", "referrals", "3", None)),
        ([OLD, NEW, OLD | {"id": 3}], ("added", "referrals", "3", None)),
        ([OLD | {"reason": "knee"}, NEW], ("changed", "referrals", "1", "reason")),
        ([NEW], ("lost", "referrals", "1", None)),
    ],
    ids=lambda case: case[0] if isinstance(case, tuple) else "",
)
def test_a_wrong_save_is_refuted_by_record_and_field_and_gives_no_fact(after, found):
    judgement = refer(after)
    assert (judgement.verdict, faults(judgement), judgement.facts) == ("refuted", [found], {})
    assert judgement.reason.code == f"check.{found[0]}"
    assert "knee" not in repr(judgement)


def test_an_old_record_overwritten_with_ours_is_not_a_new_one():
    assert refer([NEW | {"id": 1}]).verdict == "refuted"


def test_a_record_from_before_stops_the_save_so_that_it_cannot_confirm_a_dropped_one():
    with refused("baseline.already_there"):
        refer([NEW], before=[NEW])


@pytest.mark.parametrize(
    ("patients", "code"),
    [
        (PATIENTS[1:], "identity.not_found"),
        ([*PATIENTS, {"id": 3, "mrn": "00123"}], "identity.several"),
        ([*PATIENTS, {"id": 3, "mrn": ["00123", "9"]}], "baseline.unclear"),
    ],
)
def test_an_identity_is_exactly_one_record(patients, code):
    with refused(code):
        refer([OLD, NEW], patients=patients)


def test_a_neighbour_with_several_other_values_is_no_doubt():
    assert refer([OLD, NEW], patients=[*PATIENTS, {"id": 3, "mrn": ["8", "9"]}]).verdict == "confirmed"


@pytest.mark.parametrize(("stored", "verdict"), [(None, "confirmed"), ("", "confirmed"), ("hip", "refuted")])
def test_an_optional_parameter_left_out_is_created_empty_and_is_no_fact(stored, verdict):
    judgement = refer([OLD, NEW | {"reason": stored}], reason=None)
    assert judgement.verdict == verdict
    assert "reason" not in judgement.facts


def test_a_name_with_no_value_stops_the_step_before_the_save():
    text = """identity: {who: {id: 1}}
effects: {it: {read: rows, change: created, match: {n: 1}, expect: {ward: "{who.ward}"}}}"""
    with refused("template.no_value", "{who.ward}"):
        judged(capability(reads("who", "rows") + text), {}, {"who": [{"id": 1}]}, {})


CHARGE = capability(
    reads("rows")
    + """
params: {ref: text, amount: decimal, paid: boolean, priority: text}
codes: {priority: {routine: 1, urgent: "02"}}
effects:
  charge:
    {read: rows, change: created, match: {ref: "{ref}"}, facts: {settled: paid},
     expect: {amount: "{amount}", paid: "{paid}", priority: "{priority.code}", version: 1.10}}
"""
)


@pytest.mark.parametrize(
    ("changes", "verdict"),
    [
        ({"amount": 125.1}, "confirmed"),
        ({"amount": 125.11}, "refuted"),
        ({"amount": "125,10"}, "indeterminate"),
        ({"amount": b"125.10"}, "confirmed"),
        ({"amount": "125,10", "paid": 0}, "refuted"),
        ({"priority": 2}, "refuted"),
        ({"priority": "urgent"}, "refuted"),
        ({"version": 1.1}, "confirmed"),
        ({"version": "1.1"}, "refuted"),
    ],
    ids=str,
)
def test_amounts_codes_and_literals(changes, verdict):
    row = {"id": 1, "ref": "C", "amount": "125.10", "paid": 1, "priority": "02", "version": "1.10"} | changes
    judgement = judged(
        CHARGE, {"ref": "C", "amount": "125.10", "paid": True, "priority": "urgent"}, {}, {"rows": [row]}
    )
    assert judgement.verdict == verdict
    assert texts(judgement).get("settled") == ("true" if verdict == "confirmed" else None)


CONTACT = capability(
    """
params: {id: text, phone: optional text, email: optional text}
reads: {people: {kind: fhir, resource: Patient}}
effects:
  contact:
    read: people
    change: updated
    match: {id: "{id}"}
    expect: {"telecom[system=phone].value": "{phone}", "telecom[system=email].value": "{email}"}
"""
)


def person(phone="1", email="a@example.org", version=1, **more):
    telecom = [{"system": "phone", "value": phone}, {"system": "email", "value": email}]
    return {"id": "p", "meta": {"versionId": version}, "name": "Ann", "telecom": telecom} | more


@pytest.mark.parametrize(
    ("after", "found"),
    [
        (person("2", version=2), []),
        (person("1"), [("wrong", "people", "p", "telecom[system=phone].value")]),
        (person("2", email=None), [("changed", "people", "p", "telecom.1.value")]),
        (person("2", name="Bo"), [("changed", "people", "p", "name")]),
        (person("2", id="q"), [("lost", "people", "p", None), ("added", "people", "q", None)]),
    ],
)
def test_an_update_changes_what_was_given_and_nothing_else(after, found):
    assert faults(judged(CONTACT, {"id": "p", "phone": "2"}, {"people": [person()]}, {"people": [after]})) == found


@pytest.mark.parametrize(
    ("params", "code"),
    [
        ({"id": "p", "phone": "1"}, "baseline.already_there"),
        ({"id": "p"}, "baseline.already_there"),
        ({"id": "q", "phone": "2"}, "baseline.no_target"),
    ],
)
def test_an_update_that_no_read_could_tell_from_none_is_not_sent(params, code):
    with refused(code):
        judged(CONTACT, params, {"people": [person()]}, {})


INVOICE = capability(
    reads("invoices", "accounts", "holds", "audit", lines="[invoice_id, position]")
    + """
params: {invoice: text, account: integer, total: decimal, lines: [{code: text, amount: decimal}]}
effects:
  audit: {read: audit, change: created, count: 1..3, match: {account: "{account}"}}
  invoice:
    {read: invoices, change: created, match: {number: "{invoice}"}, expect: {total: "{total}"}, facts: {made: id}}
  lines:
    read: lines
    change: created
    for_each: lines
    match: {invoice_id: "{invoice.id}", code: "{item.code}"}
    expect: {amount: "{item.amount}"}
  balance:
    {read: accounts, change: updated, match: {id: "{account}"}, add: {owed: "{total}"}, subtract: {credit: "{total}"}}
  hold: {read: holds, change: deleted, match: {account: "{account}"}}
"""
)
AMOUNTS = st.integers(1, 10**40).map(lambda cents: Decimal(f"{cents}e-2"))
LINES = st.lists(
    st.fixed_dictionaries({"code": st.sampled_from("AB"), "amount": AMOUNTS | st.just(Decimal(5))}), max_size=4
)


def invoicing(lines=({"code": "A", "amount": Decimal(5)}, {"code": "A", "amount": Decimal(6)}), total=Decimal(11)):
    """Parameters, the state before, and a right state after. Cents are added as integers."""
    cents = int(f"{total:.2f}".replace(".", ""))
    before = {
        "invoices": [{"id": 7, "number": "I-7", "total": 5}],
        "lines": [{"invoice_id": 7, "position": 0, "code": "A", "amount": 5}],
        "accounts": [{"id": 1, "owed": "0.10", "credit": 0, "name": "Ann"}, {"id": 2, "owed": 0, "credit": 0}],
        "holds": [{"id": 1, "account": 1}, {"id": 2, "account": 2}],
        "audit": [{"id": 1, "account": 1}],
    }
    after = copy.deepcopy(before)
    after["invoices"].append({"id": 8, "number": "I-8", "total": total})
    after["lines"] += [{"invoice_id": 8, "position": at, **line} for at, line in enumerate(reversed(lines))]
    after["accounts"][0] |= {"owed": Decimal(f"{cents + 10}e-2"), "credit": Decimal(f"{-cents}e-2")}
    del after["holds"][0]
    after["audit"].append({"id": 2, "account": 1})
    return {"invoice": "I-8", "account": 1, "total": total, "lines": list(lines)}, before, after


@given(LINES, AMOUNTS, st.randoms())
def test_a_right_save_is_confirmed_in_any_order(lines, total, random):
    params, before, after = invoicing(lines, total)
    for rows in after.values():
        random.shuffle(rows)
    judgement = judged(INVOICE, params, before, after)
    assert (judgement.verdict, texts(judgement)["made"]) == ("confirmed", "8")


def single_changes(before, after, other):
    """Every way to lose, repeat, undo or alter one record that the contract covers."""
    for read, rows in after.items():
        key = "position" if read == "lines" else "id"
        for at, row in enumerate(rows):
            others = rows[:at] + rows[at + 1 :]
            is_new = row not in before[read] and read != "accounts"
            yield read, others
            if not (read == "audit" and row["account"] == 1):  # The range allows another.
                yield read, [*rows, row | {key: 99}]
            for name in row.keys() - {"id", "position", "invoice_id"}:
                yield read, [*others, row | {name: other}]
                yield read, [*others, {kept: row[kept] for kept in row.keys() - {name}}]
            if read == "lines":
                yield read, [*others, row | {"invoice_id": 9}]
            if not is_new:
                yield read, [*others, row | {key: 99}]
                yield read, [*others, row | {"unheard_of": "x"}]
        if rows != before[read]:
            yield read, before[read]


OTHER = st.one_of(
    st.text(st.characters(codec="utf-8"), max_size=4).map("~{}".format),
    st.integers(10**41, 10**42),
    st.booleans(),
    st.just({"nested": 1}),
    st.just([1, 5]),
)


@settings(max_examples=20)
@given(LINES, AMOUNTS, OTHER)
def test_no_single_change_to_a_confirmed_state_is_confirmed(lines, total, other):
    params, before, after = invoicing(lines, total)
    assert judged(INVOICE, params, before, after).verdict == "confirmed"
    for read, rows in single_changes(before, after, other):
        judgement = judged(INVOICE, params, before, after | {read: rows})
        assert (judgement.verdict != "confirmed", judgement.facts) == (True, {}), (read, rows)


@given(AMOUNTS, st.sampled_from(["owed", "credit"]), st.integers(1, 60))
def test_a_balance_that_is_off_in_any_digit_is_refuted(total, name, place):
    params, before, after = invoicing(total=total)
    after["accounts"][0][name] = f"{after['accounts'][0][name]:.2f}{'0' * place}1"
    assert faults(judged(INVOICE, params, before, after)) == [("wrong", "accounts", "1", name)]


def test_a_wrong_line_is_blamed_and_not_its_neighbour():
    params, before, after = invoicing()
    after["lines"][2]["amount"] = 50
    (difference,) = judged(INVOICE, params, before, after).differences
    assert (difference.record, difference.field) == ('["8","1"]', "amount")
    assert (difference.expected, difference.found) == ("5", "50")


@pytest.mark.parametrize(("rows", "verdict"), [(0, "refuted"), (1, "confirmed"), (3, "confirmed"), (4, "refuted")])
def test_audit_rows_are_counted_by_a_range(rows, verdict):
    params, before, after = invoicing()
    after["audit"] = [{"id": number, "account": 1} for number in range(1, rows + 2)]
    assert judged(INVOICE, params, before, after).verdict == verdict


@pytest.mark.parametrize(("landed", "traces"), [([], False), (["audit"], False), (["lines"], True), (["holds"], True)])
def test_any_part_of_a_save_is_a_trace_of_it(landed, traces):
    params, before, after = invoicing()
    judgement = judged(INVOICE, params, before, {read: after[read] for read in landed})
    assert (judgement.verdict, judgement.traces, judgement.unchanged) == ("refuted", traces, not landed)


def test_a_range_does_not_take_the_record_of_an_exact_effect():
    text = """effects:
      notes: {read: rows, change: created, count: 0..5, match: {by: us}}
      entry: {read: rows, change: created, match: {by: us, kind: entry}}"""
    after = {"rows": [{"id": 1, "by": "us", "kind": "entry"}]}
    assert judged(capability(reads("rows") + text), {}, {}, after).verdict == "confirmed"


def test_one_balance_is_not_moved_by_two_items():
    text = """params: {ids: [integer]}
effects: {it: {read: rows, change: updated, for_each: ids, match: {id: "{item}"}, subtract: {stock: 1}}}"""
    with refused("baseline.no_target", "also changes"):
        judged(capability(reads("rows") + text), {"ids": [1, 1]}, {"rows": [{"id": 1, "stock": 5}]}, {})


def test_we_confirm_no_set_of_records_that_openadapt_does_not(vectors):
    created = capability(reads("rows") + "effects: {it: {read: rows, change: created, match: {ref: P1}}}")
    cases = {case["name"]: case for case in json.loads((vectors / "openadapt/effects/cases.json").read_text())}
    for name in ("one", "none", "duplicate", "collateral_loss", "collateral_change", "set_exact", "set_extra"):
        case = cases[name]
        assert judged(created, {}, {"rows": case["before"]}, {"rows": case["after"]}).verdict == case["verdict"]
