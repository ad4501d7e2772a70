"""What a capability may not ask of `only` and `stored_as`."""

import pytest

from handfast.contracts.capability.actions import ACTIONS
from handfast.contracts.capability.definition import READS, Kinds
from handfast.contracts.flow.capability import FlowAction, FlowCapability
from handfast.contracts.flow.workflow import Workflow
from handfast.contracts.refusal import Refusal
from tests.support.checks import capability, refused

FIELDS = ["mrn", "ward", "address.city", "number", "reason", "total", "lines.code"]
REFERRAL = """
params: {mrn: text, number: text, amount: decimal}
reads:
  patient: {kind: rest, key: id, path: /patients, only: KEPT}
  referrals: {kind: rest, key: id, path: "/wards/{patient.ward}", only: KEPT}
identity: {patient: {mrn: "{mrn}"}}
action: {kind: http, path: "/{patient.id}", json: {city: "{patient.address.city}"}}
effects:
  made: {read: referrals, change: created, match: {number: "{number}"}, expect: {reason: knee}}
  sum: {read: referrals, change: updated, match: {id: 1}, expect: {number: "{made.lines.code}"}, add: {total: 1}}
"""


def keeping(fields):
    return capability(REFERRAL.replace("KEPT", f"[{', '.join(fields)}]"))


@pytest.mark.parametrize("missing", FIELDS)
def test_only_is_refused_if_it_leaves_out_a_field_that_is_named(missing):
    with refused("file.invalid", f"only: it leaves out {missing},"):
        keeping(name for name in FIELDS if name != missing)


def test_a_field_keeps_what_is_inside_it_and_a_part_does_not_keep_the_whole():
    assert keeping(name.partition(".")[0] for name in FIELDS).reads["patient"].only
    with refused("file.invalid", "leaves out reason,"):
        keeping(name.replace("reason", "reason.text") for name in FIELDS)


def scoped(scope, rule):
    return capability(f"""
        params: {{site: text, no: text}}
        scope: "{scope}"
        reads: {{it: {{kind: rest, key: id, path: /, stored_as: {{no: {rule}}}}}}}
        identity: {{it: {{no: "{{no}}"}}}}
    """)


@pytest.mark.parametrize(("scope", "rule"), [("{site}/{no}", "zero_padded"), ("{no}", "{zone: UTC}")])
def test_a_rule_that_the_scope_could_not_follow_is_refused(scope, rule):
    with refused("file.invalid", "at scope"):
        scoped(scope, rule)


@pytest.mark.parametrize("scope", ["{no}/{site}", "{site} no {no}", "{site}"])
def test_one_that_it_can_follow_is_not(scope):
    assert scoped(scope, "zero_padded").scope == scope


def flow_reading(**settings):
    effect = {"kind": "field_equals", "match": {"ref": {"param": "ref"}}, "field": "note", "value": {"param": "ref"}}
    step = {"id": "save", "intent": "save", "action": "click", "effects": [effect]}
    workflow = Workflow.model_validate({"name": "note", "params": {"ref": ""}, "steps": [step]})
    read = {"kind": "rest", "key": "id", "path": "/"} | settings
    return FlowCapability.of(workflow, "app", FlowAction(), read, Kinds(READS, ACTIONS))


def test_a_flow_bundles_read_keeps_what_its_effects_name_and_takes_no_rule():
    assert flow_reading(only=["ref", "note"]).reads["records"].only
    with refused("site.not_configured", "leaves out note"):
        flow_reading(only="ref")
    with refused("site.not_configured", "stored_as"):
        flow_reading(stored_as={"ref": "caseless"})


def test_a_rule_under_a_misspelt_name_is_refused():
    text = """
params: {email: text}
reads: {people: {kind: rest, key: id, path: /people, stored_as: {NAME: caseless, phone: trimmed}}}
identity: {people: {email: "{email}"}}
"""
    assert capability(text.replace("NAME", "email")).reads["people"].stored_as.keys() == {"email", "phone"}
    with pytest.raises(Refusal, match="did you mean email"):
        capability(text.replace("NAME", "emial"))
