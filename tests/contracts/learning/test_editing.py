"""However the author laid the file out, `learn` only adds to it, and can take its own lines out again."""

import json

import pytest
import yaml

from handfast.contracts.documents import Plain, load_yaml
from handfast.contracts.learning import rewriting
from handfast.contracts.learning.draft import Draft, Entry
from handfast.contracts.learning.editing import Document
from handfast.services.site.kinds import KINDS
from tests.support.checks import refused

HEAD = "schema_version: handfast.capability/v2\nname: save\nsystem: app\nparams: {no: text}\n"
ACTION = "action:\n  kind: sql\n  query: |\n    insert into t\n    values (:no)\n"
READ = "{kind: rest, path: /t, key: id, ignore: a}"
BLOCK = f"{HEAD}reads:  # Mine.\n    t:\n        kind: rest\n        path: /t\n"
BLOCK += "        key: id\n        ignore:\n        -   a\n"
LAYOUTS = {
    "block": f"{BLOCK}\n# About the action.\n{ACTION}".encode(),
    "flow": f"{HEAD}reads: {{t: {READ},}}\neffects: {{}}\n{ACTION}".encode(),
    "empty headings": f"---\n{HEAD}effects:   # Later.\nreads:\n  t: {READ}\nidentity:\n{ACTION}...\n".encode(),
    "no last line end": f"{HEAD}{ACTION}reads:\n  t: {READ}".encode(),
    "Windows": f"{BLOCK}{ACTION}# Café\n".replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": f"{BLOCK}{ACTION}# Café\n".encode("utf-16"),
    "indented": "".join(f"  {line}\n" for line in f"{BLOCK}{ACTION}".splitlines()).encode(),
    "JSON": json.dumps(yaml.safe_load(BLOCK.replace("no:", "'no':") + ACTION), indent=2).encode(),
}
AWKWARD = {"a": Plain("1.10"), "b": "1.10", "c": Plain("null"), "d": "null", "e": "x: #{{y}}\n\u2028é", "f g": "NO"}


def draft():
    effect = {"read": "u", "change": "created", "match": {"no": "{no}"}, "expect": AWKWARD}
    return Draft(
        [
            Entry(("scope",), "{no}"),
            Entry(("reads", "u"), {"kind": "sql", "key": "id", "query": 'select * from "u" where no = :no'}),
            Entry(("reads", "t", "ignore"), ["b"]),
            Entry(("reads", "t", "envelope"), {"ok": Plain("true")}),
            Entry(("effects", "made"), effect, ["a name can hold\nscope: a line."]),
        ]
    )


def is_within(old, new):
    remaining = iter(new)
    return all(character in remaining for character in old)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_byte_of_the_authors_stays(layout):
    document = Document(LAYOUTS[layout], "capability.yaml")
    rewriting.check_editable(document, "capability.yaml")
    capability, doubts = rewriting.with_check(document, "capability.yaml", KINDS, draft(), 1)
    assert is_within(LAYOUTS[layout], document.to_bytes())
    assert (capability.scope, capability.reads["t"].ignore) == ("{no}", ("a", "b"))
    expected = load_yaml(document.to_bytes(), "")[0]["effects"]["made"]["expect"]
    assert [(text, type(text)) for text in expected.values()] == [(text, type(text)) for text in AWKWARD.values()]
    assert "a name can hold" in doubts[0] and "a name can hold" in document.text
    assert layout != "Windows" or "\n" not in document.text.replace("\r\n", "")

    again = Document(document.to_bytes(), "capability.yaml")
    rewriting.authors_part(again, document.finish())
    left = rewriting.capability_in(again, "capability.yaml", KINDS)
    assert (left.scope, list(left.reads), left.effects) == (None, ["t"], {})
    assert is_within(LAYOUTS[layout], again.to_bytes()) and "Unsure" not in again.text


def test_an_effect_that_the_author_has_added_to_is_theirs_and_keeps_its_read():
    document = Document(LAYOUTS["block"], "capability.yaml")
    long = draft()
    long.entries[-1].value["assigned"] = [f"field_{number}" for number in range(9)]
    rewriting.with_check(document, "capability.yaml", KINDS, long, 1)
    edited = Document(document.text.replace("field_8]\n", "field_8]\n    facts: {made_id: id}\n").encode(), "")
    rewriting.authors_part(edited, document.finish())
    left = rewriting.capability_in(edited, "capability.yaml", KINDS)
    assert (list(left.reads), left.effects["made"].facts) == (["t", "u"], {"made_id": "id"})


def test_a_file_that_cannot_take_a_check_is_refused_before_any_save():
    aliased = f"{HEAD}reads:\n  t: &read {READ}\n  u: *read\n{ACTION}"
    with refused("learn.cannot_edit"):
        rewriting.check_editable(Document(aliased.encode(), "capability.yaml"), "capability.yaml")
