"""`only`: a read that keeps some fields, and so checks no others."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from handfast.contracts.values.records import field, only
from tests.support.checks import capability, judged, snapshot

PATIENT = {
    "id": "1",
    "seen": "today",
    "a.b": "flat",
    "name": [{"use": "official", "family": "Ruiz"}, {"use": "maiden", "family": "Vega"}],
    "address": {"city": "Lyon", "geocoded": "today"},
}


@pytest.mark.parametrize(
    ("paths", "kept"),
    [
        ("seen", {"seen": "today"}),
        ("[absent, address.absent]", {}),
        ("[a.b, address.city]", {"a.b": "flat", "address": {"city": "Lyon"}}),
        ("[address, address.city]", {"address": PATIENT["address"]}),
        ("name.family", {"name": [{"family": "Ruiz"}, {"family": "Vega"}]}),
        ("name.1.family", {"name": [None, {"family": "Vega"}]}),
        ('"name[use=maiden].family"', {"name": [{"use": "maiden", "family": "Vega"}]}),
        ("address, ignore: address.geocoded", {"address": {"city": "Lyon"}}),
    ],
)
def test_a_record_keeps_its_key_and_the_fields_named(paths, kept):
    declared = capability(f"reads: {{it: {{kind: rest, key: id, path: /, only: {paths}}}}}")
    assert snapshot(declared, {"it": [PATIENT]})["it"]["1"] == {"id": "1"} | kept


NAMES = st.sampled_from("ab")
CELLS = st.recursive(NAMES, lambda cells: st.lists(cells, max_size=3) | st.dictionaries(NAMES, cells), max_leaves=12)
STEPS = st.lists(st.sampled_from(["a", "b", "0", "1", "a[b=a]", "b[a=b]"]), min_size=1, max_size=3)


@given(st.dictionaries(NAMES, CELLS), st.lists(STEPS.map(".".join), min_size=1, max_size=3))
def test_each_field_that_is_kept_reads_as_it_did(record, paths):
    assert [field(only(record, paths), path) for path in paths] == [field(record, path) for path in paths]


@pytest.mark.parametrize(
    ("other", "verdict"),
    [
        ([{"id": 1, "email": "a", "views": 8}], "confirmed"),
        ([{"id": 1, "email": "changed", "views": 7}], "refuted"),
        ([], "refuted"),
    ],
)
def test_only_what_is_kept_can_refute_a_save(other, verdict):
    declared = capability("""
        params: {email: text}
        reads: {it: {kind: rest, key: id, path: /, only: email}}
        effects: {made: {read: it, change: created, match: {email: "{email}"}}}
    """)
    before, after = [{"id": 1, "email": "a", "views": 7}], [*other, {"id": 2, "email": "b"}]
    assert judged(declared, {"email": "b"}, {"it": before}, {"it": after}).verdict == verdict
