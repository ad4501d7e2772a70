import pytest

from tests.support.checks import bind, capability, refused

ROWS = "reads: {rows: {kind: sql, key: id, query: select * from t, ignore: at}}\n"
PARAMS = "params: {a: text, lines: [{code: text}]}\n"


def effect(text):
    return f"{PARAMS}{ROWS}effects: {{it: {{read: rows, {text}}}}}"


def reading(text):
    return f"{PARAMS}reads: {{it: {{key: id, {text}}}}}"


@pytest.mark.parametrize(
    ("text", "saying"),
    [
        ("params: {a: string}", "at params.a: a type is one of"),
        ("params: {item: text}", "`item` is reserved"),
        ("params: {a: text}\nscope: {a}", "put quotes around a template"),
        (PARAMS + 'scope: "{lines}"', "not a parameter with one value"),
        (PARAMS + "codes: {b: {x: 1}}", "codes belong to a declared parameter"),
        (PARAMS + 'identity: {nobody: {a: "{a}"}}', "no read of this name"),
        (reading("kind: ldap"), "it should be one of fhir, file, graphql"),
        (reading("kind: sql, query: select 1, rank: 1"), "no such field"),
        (reading("kind: sql, query: select :b"), "{b} is neither a parameter"),
        (reading("kind: sql, query: \"select '{a}'\""), "must not be inside quotes"),
        (reading('kind: sql, query: "select 1; delete from t"'), "one statement"),
        (reading("kind: rest, path: //other.example/x"), "its host goes in deploy.yaml"),
        (reading('kind: rest, path: "/x?a=1"'), "query goes in `params`"),
        (reading("kind: rest, path: /x, page: p"), "where p starts"),
        (reading("kind: rest, path: /x, cursor: c"), "it needs `next`"),
        (reading("kind: rest, path: /x, next: n, offset: o"), "only one of"),
        (reading('kind: graphql, records: x, query: "query A { x } mutation B { y }"'), "not a mutation"),
        (reading('kind: graphql, records: x, query: "{ x"'), "braces paired"),
        (reading("kind: file, format: csv, path: ../x.csv"), "below the system's `folder`"),
        (reading("kind: file, format: csv, path: /x.csv"), "below the system's `folder`"),
        (reading("kind: fhir, resource: ../Patient"), "at reads.it.resource"),
        ("action: {kind: sql, query: [delete from t, commit]}", "ends the transaction itself"),
        ('action: {kind: http, path: /, json: "{ a"}', "write `{{` for a brace"),
        ("action: {kind: http, path: /, json: {}, form: {}}", "only one of"),
        ("params: {a: [file]}", "a type is one of"),
        ('params: {a: file}\nscope: "{a}"', "not a parameter with one value"),
        ("params: {a: text}\naction: {kind: http, path: /, file: a}", "must name a `file` parameter"),
        ('params: {a: file}\nreads: {it: {kind: fhir, resource: A, params: {b: "{a.path}"}}}', "{a.path} is neither"),
        (PARAMS + 'action: {kind: http, path: /, json: {for_each: a, item: "{item}"}}', "a, which is not a list"),
        (PARAMS + 'action: {kind: http, path: /, json: "{item.code}"}', "{item.code} is neither"),
        (PARAMS + "action: {kind: sql, query: {for_each: lines, query: select :item.cod}}", "has no {item.cod}"),
        (PARAMS + 'action: {kind: command, argv: ["{a}"]}', "cannot choose the program"),
        ("action: {kind: command, argv: echo hello}", "it should be a list"),
        ("action: {kind: browser, steps: [{open: /}, {click: a}], save: b}", "must `check` which record"),
        ("action: {kind: browser, steps: [{open: /}, {check: {h1: Form}}], save: b}", "must `check` which record"),
        ("action: {kind: browser, steps: [{open: /, click: a}, {click: a}], save: b}", "a step is one of"),
        (effect("change: created, match: {}"), "at effects.it.match"),
        (effect("change: updated, match: {x: 1}"), "needs `expect`, `add` or `subtract`"),
        (effect("change: created, match: {x: 1}, add: {y: 1}"), "only an updated record"),
        (effect("change: deleted, match: {x: 1}, expect: {y: 1}"), "no fields to expect"),
        (effect("change: deleted, match: {x: 1}, count: 1..2"), "only created records"),
        (effect("change: created, match: {x: 1}, count: 0"), "positive number"),
        (effect("change: created, match: {x: 1}, count: 0..2"), "needs an exact count"),
        (effect("change: created, match: {x: 1}, facts: {y: y}"), "does not cover y"),
        (effect("change: created, match: {x: 1}, count: 2, facts: {x: x}"), "facts come from one record"),
        (effect("change: created, match: {at.day: 1}"), "ignores at.day"),
        (effect('change: created, match: {x: "{lines}"}'), "holds several values"),
        (effect('change: created, for_each: lines, match: {x: "{item}"}'), "holds several values"),
        (effect('change: created, for_each: lines, match: {x: "{item.cod}"}'), "has no {item.cod}"),
        (effect('change: created, match: {x: "{it.id}"}'), "identified before it"),
    ],
    ids=lambda text: text[-32:],
)
def test_a_mistake_is_named_when_the_file_is_read(text, saying):
    with refused("file.invalid", saying):
        capability(text)


def test_a_mistake_is_given_its_line():
    with refused("file.invalid", "line 6, at effects.it.read: there is no read named row"):
        capability(ROWS + "effects:\n  it: {read: row, change: created, match: {x: 1}}")


@pytest.mark.parametrize(
    "text",
    [
        reading("kind: sql, query: \"select ';', $$;$$ /* ; */; -- ;\""),
        reading('kind: graphql, records: x, query: "query($mutation: ID) { mutation(a: \\"}\\") }"'),
        "reads: {it: {kind: fhir, resource: ServiceRequest, params: {subject: Patient/1}}}",
    ],
)
def test_what_only_looks_like_a_mistake_is_accepted(text):
    assert capability(text).reads["it"].key == ("id",)


def test_the_rank_is_that_of_the_weakest_read():
    screen = "screen: {kind: ui_readback, key: id, path: /, ready: h1, rows: tr, fields: {id: td}}, "
    text = effect("change: created, match: {x: 1}")
    assert capability(text).interface.rank == 1
    assert capability(text.replace("reads: {", "reads: {" + screen)).interface.rank == 2
    assert capability(ROWS).interface.rank is None


def test_only_a_parameter_that_is_a_whole_field_is_a_fact():
    text = 'change: created, match: {x: "{a}"}, expect: {y: "for {b}"}, facts: {row: id}'
    assert capability(effect(text).replace("a: text", "a: text, b: text, c: text")).interface.facts == ("a", "row")


def test_a_value_with_no_code_is_refused_before_anything_runs():
    with refused("param.mistyped", "one of routine, urgent"):
        bind(capability("params: {priority: text}\ncodes: {priority: {routine: 1, urgent: 2}}"), priority="soon")
