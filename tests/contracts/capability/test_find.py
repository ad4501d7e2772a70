"""Given what the reads hold before a save, then its records are found, or it is to be sent, or it stops."""

import pytest

from handfast.contracts.capability.baseline import find, identify
from handfast.contracts.capability.definition import Capability
from handfast.contracts.documents import parse_yaml
from tests.support.checks import ANY_ACTION, bind, capability, judged, refused, snapshot, source

READS = """
params: {email: text, name: text, tags: [text]}
reads:
  people: {kind: rest, path: /, key: id, stored_as: {email: caseless}, ignore: seen}
  links: {kind: rest, path: /, key: id}
"""
PERSON = """
effects:
  person:
    read: people
    change: created
    if_present: use
    match: {email: "{email}", deleted: false}
    expect: {name: "{name}"}
    assigned: number
    facts: {person_id: id, person_no: number}
"""
LINK = '  link: {read: links, change: created, if_present: use, match: {person: "{person.id}"}, facts: {link_id: id}}'
TAGS = '  tags: {read: links, change: created, if_present: use, for_each: tags, match: {tag: "{item}"}}'
AUDIT = '  audit: {read: links, change: created, count: 1..3, match: {what: "{email}"}}'
LOOK_UP = """
params: {email: text}
reads: {person: {kind: rest, path: /, key: id, stored_as: {email: caseless}, ignore: seen}}
identity: {person: {email: "{email}"}}
"""
PARAMS = {"email": "Kim@Example.org", "name": "Kim", "tags": ["a", "b"]}
KIM = {"id": 7, "email": "kim@example.org", "name": "Kim", "number": "C-7", "deleted": False}
KIMS_FACTS = {"email": "kim@example.org", "name": "Kim", "person_id": "7", "person_no": "C-7"}


def look_up(text):
    return parse_yaml(Capability, source(text).replace(ANY_ACTION, "").encode(), "capability.yaml")


def texts(facts):
    return None if facts is None else {name: value.text for name, value in facts.items()}


def found(more="", people=(KIM,), links=(), **changes):
    declared = capability(READS + PERSON + more)
    before = snapshot(declared, {"people": people, "links": links})
    return texts(find(declared, bind(declared, **PARAMS | changes), before))


def test_a_found_record_gives_its_facts_as_it_holds_them():
    assert found() == KIMS_FACTS


def test_match_alone_decides():
    assert found(people=[KIM | {"deleted": True}, KIM | {"id": 8, "email": "lee@example.org"}]) is None
    assert found(people=[KIM | {"deleted": True}, KIM | {"id": 8}])["person_id"] == "8"


def test_found_vouches_neither_for_expect_nor_for_assigned():
    assert found(people=[KIM | {"name": "Kimberly", "number": None}]) == {"email": "kim@example.org", "person_id": "7"}


def test_a_declared_fact_of_an_expected_field_is_the_records_own():
    declared = capability(READS + PERSON.replace("person_id: id", "name: name"))
    before = snapshot(declared, {"people": [KIM | {"name": "Kimberly"}]})
    assert find(declared, bind(declared, **PARAMS), before)["name"].text == "Kimberly"


def test_several_matches_or_an_unclear_one_stop_the_step():
    with refused("baseline.several"):
        found(people=[KIM, KIM | {"id": 8, "email": "KIM@example.org"}])
    with refused("baseline.unclear"):
        found(people=[KIM | {"deleted": "N"}])


def test_a_later_effect_is_matched_through_the_record_found_before_it():
    assert found(LINK, links=[{"id": 1, "person": 8}, {"id": 2, "person": 7}]) == KIMS_FACTS | {"link_id": "2"}
    assert found(LINK, people=[], links=[{"id": 2, "person": 7}]) is None


def test_an_effect_for_each_item_is_found_only_if_every_item_is():
    assert found(TAGS, links=[{"id": 1, "tag": "b"}, {"id": 2, "tag": "a"}]) == KIMS_FACTS
    assert found(TAGS, tags=[]) == KIMS_FACTS
    assert found(TAGS, people=[], tags=[]) is None


@pytest.mark.parametrize(
    ("more", "records"),
    [
        (LINK, {}),
        (LINK.replace(" if_present: use,", ""), {"links": [{"id": 2, "person": 7}]}),
        (TAGS, {"links": [{"id": 1, "tag": "a"}]}),
        (TAGS, {"links": [{"id": 1, "tag": "a"}], "tags": ["a", "a"]}),
        (TAGS, {"links": [{"id": 1, "tag": "a"}, {"id": 2, "tag": "b"}], "people": []}),
    ],
)
def test_a_mixture_halts(more, records):
    with refused("baseline.partly_there"):
        found(more, **records)


def test_audit_rows_need_not_be_there():
    assert found(AUDIT) == KIMS_FACTS
    assert capability(READS + PERSON + AUDIT).interface.finds


def test_a_look_up_gives_what_the_record_holds_and_nothing_empty():
    declared = look_up(LOOK_UP + "facts: {person_id: person.id, city: person.home.city, tier: person.tier}")
    before = snapshot(declared, {"person": [KIM | {"home": {"city": "Oslo"}, "tier": " "}]})
    bindings = identify(
        "person", declared.identity["person"], before["person"], bind(declared, email="KIM@example.org")
    )
    assert texts(find(declared, bindings, before)) == {"email": "kim@example.org", "person_id": "7", "city": "Oslo"}
    assert (declared.interface.facts, declared.interface.rank) == (("city", "email", "person_id", "tier"), 1)


@pytest.mark.parametrize("holds", [["credit", "fraud"], {"credit": True}, [{"kind": "credit"}]])
def test_a_look_up_does_not_take_several_values_for_none(holds):
    declared = look_up(LOOK_UP + "facts: {hold: person.holds}")
    with refused("baseline.unclear"):
        looked_up(declared, KIM | {"holds": holds})
    assert looked_up(declared, KIM | {"holds": ["credit"]})["hold"] == "credit"
    for nothing in (None, [], {}, [None, ""]):
        assert "hold" not in looked_up(declared, KIM | {"holds": nothing})


def test_a_look_up_does_not_take_a_column_that_is_not_there_for_null():
    sql = LOOK_UP.replace("kind: rest, path: /", "kind: sql, query: select * from people")
    declared = look_up(sql + "facts: {tier: person.tier, city: person.home.city}")
    with refused("read.malformed"):
        looked_up(declared, KIM | {"Tier": "gold", "home": None})
    for row in ({"home": None}, {"home": {}}, {"home.city": None}):
        assert looked_up(declared, KIM | {"tier": None} | row) == {"email": "kim@example.org"}


def looked_up(declared, record):
    before, bindings = snapshot(declared, {"person": [record]}), bind(declared, email=record["email"])
    return texts(find(declared, identify("person", declared.identity["person"], before["person"], bindings), before))


@pytest.mark.parametrize("given", [{"name": "true"}, {"name": "false"}, {}])
@pytest.mark.parametrize(("held", "fact"), [(1, "true"), (0, "false"), ("Y", "Y"), (None, None)])
def test_a_found_boolean_is_spelt_the_same_whether_or_not_it_was_expected(given, held, fact):
    reads = READS.replace("name: text, tags: [text]", "name: optional boolean")
    declared = capability(reads + PERSON.replace("person_id: id", "vip: name"))
    before = snapshot(declared, {"people": [KIM | {"name": held}]})
    assert texts(find(declared, bind(declared, email=KIM["email"], **given), before)).get("vip") == fact


def saved(people, links=(), before=()):
    after = {"people": people, "links": links}
    return judged(capability(READS + PERSON), PARAMS, {"people": before, "links": []}, after)


def test_an_assigned_value_is_a_fact_of_a_save():
    judgement = saved([KIM])
    assert (texts(judgement.facts), judgement.facts_if_accepted) == (KIMS_FACTS, None)


@pytest.mark.parametrize("number", [None, "", "  ", [], {"series": "C"}])
def test_a_save_without_its_assigned_value_is_refuted(number):
    judgement = saved([KIM | {"number": number}])
    assert (judgement.verdict, [item.field for item in judgement.differences]) == ("refuted", ["number"])
    assert (judgement.facts, judgement.facts_if_accepted) == ({}, None)


def test_an_update_may_change_an_assigned_field_and_no_other():
    effect = '{read: people, change: updated, match: {email: "{email}"}, expect: {name: "{name}"}, assigned: number}'
    declared, before = capability(f"{READS}effects: {{person: {effect}}}"), {"people": [KIM | {"name": "K"}]}
    assert judged(declared, PARAMS, before, {"people": [KIM | {"number": "C-8"}]}).verdict == "confirmed"
    assert judged(declared, PARAMS, before, {"people": [KIM | {"deleted": True}]}).verdict == "refuted"


LEE = KIM | {"id": 1, "email": "lee@example.org"}


@pytest.mark.parametrize(
    ("people", "links", "problem", "could_be_duplicate"),
    [
        ([KIM, LEE | {"name": "Lee"}], [], "changed", False),
        ([KIM], [], "lost", False),
        ([KIM, LEE], [{"id": 1}], "added", False),
        ([KIM, LEE, KIM | {"id": 8, "email": "kim@"}], [], "added", True),
    ],
)
def test_changes_beside_confirmed_effects_can_be_accepted(people, links, problem, could_be_duplicate):
    judgement = saved(people, links, before=[LEE])
    assert [(item.problem, item.could_be_duplicate) for item in judgement.differences] == [
        (problem, could_be_duplicate)
    ]
    assert (judgement.verdict, judgement.facts, texts(judgement.facts_if_accepted)) == ("refuted", {}, KIMS_FACTS)


@pytest.mark.parametrize(
    ("people", "links"),
    [
        ([], [{"id": 1}]),
        ([KIM | {"name": "Kym"}], []),
        ([KIM, KIM | {"id": 8}], []),
        ([KIM], [{"id": n} for n in range(51)]),
    ],
    ids=["missing", "wrong", "duplicate", "cut short"],
)
def test_a_fault_in_an_effect_or_a_list_cut_short_cannot_be_accepted(people, links):
    judgement = saved(people, links)
    assert (judgement.verdict, judgement.facts_if_accepted) == ("refuted", None)


@pytest.mark.parametrize(
    ("text", "saying"),
    [
        ("params: {a: text}", "at action: this field is required, but in a look-up"),
        (READS + PERSON, "at action: this field is required"),
        (LOOK_UP + "facts: {id: id}", "as in person.id"),
        (LOOK_UP + "facts: {id: people.id}", "as in person.id"),
        (LOOK_UP + "facts: {at: person.seen}", "the read ignores seen"),
        (LOOK_UP + "appears_within: 5", "lists under `accepted`"),
        (READS + 'identity: {people: {email: "{email}"}}', "at reads.links: a look-up must pick one record"),
    ],
)
def test_a_mistake_in_a_look_up_is_refused(text, saying):
    with refused("file.invalid", saying):
        look_up(text)


@pytest.mark.parametrize(
    ("old", "new", "saying"),
    [
        ("change: created", "change: updated", "only a record that would be created"),
        ("if_present: use", "if_present: use\n    count: 1..2", "with an exact count"),
        ("if_present: use", "if_present: skip", "'stop' or 'use'"),
        ("assigned: number", "assigned: [number, email]", "its value is ours"),
        ("assigned: number", "assigned: [number, name]", "in only one of"),
        ("assigned: number", "assigned: [number, seen]", "the read ignores seen"),
        ("assigned: number", "", "call it `assigned`"),
        ("effects:", "facts: {id: people.id}\neffects:", "put them under an effect"),
        ("effects:", "action: {kind: http, path: /, refused: 500}\neffects:", "a proxy can send"),
        ("effects:", "action: {kind: http, path: /, busy: [408]}\neffects:", "other than 408"),
        ("effects:", "action: {kind: http, path: /, refused: 429, busy: 429}\neffects:", "keep it in one"),
        ("effects:", "action: {kind: http, path: /, accepted: 302}\neffects:", "at action.accepted"),
        ("effects:", "action: {kind: command, argv: [a], refused: 1}\neffects:", "at action.refused"),
        ("effects:", "action: {kind: http, path: /, accepted: 202}\nappears_within: 604801\neffects:", "604800"),
    ],
)
def test_a_mistake_in_a_save_is_refused(old, new, saying):
    with refused("file.invalid", saying):
        capability(READS + PERSON.replace(old, new))
