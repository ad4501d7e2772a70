"""No value changes the shape of a query. The lexers here are written from each language's grammar."""

import json
import re
import sqlite3
from contextlib import closing
from urllib.parse import unquote
from xml.etree import ElementTree

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from handfast.contracts.refusal import Refusal
from handfast.contracts.templates.queries import fill
from handfast.contracts.templates.text import Bindings
from handfast.contracts.values.typed import Value
from tests.support.checks import act, refused
from tests.support.http_reads import found, rest

PIECES = [*"'\"\\`%_ ()[]{},;:=^&<>-+*/\n\t\u2019é", "a", "7", " or ", "name", "--", "null", "''"]
VALUES = st.lists(st.sampled_from(PIECES), max_size=6).map("".join) | st.lists(
    st.integers(0, 0x2FFF).map(chr), max_size=6
).map("".join)
ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "f": "\f"}


def filled(name, template, value, language=None, use="search"):
    """None if the value is refused."""
    try:
        return fill(Bindings({"x": Value("text", value)}), name, template, use, language)
    except Refusal as refusal:
        assert refusal.code == "template.unsafe_value"
        return None


def doubling(query):
    """A query's shape and its strings, where a quote is escaped by another, as in OData and SQL."""
    string = re.compile(r"'((?:[^']|'')*)'")
    return string.sub("S", query), [text.replace("''", "'") for text in string.findall(query)]


def backslashed(query):
    string = re.compile(r"""(['"])((?:(?!\1)[^\\\n]|\\.)*)\1""")
    texts = [re.sub(r"\\(.)", lambda at: ESCAPES.get(at[1], at[1]), text) for _, text in string.findall(query)]
    return string.sub("S", query), texts


@pytest.mark.parametrize(
    ("name", "template", "language", "lexers", "always_quoted"),
    [
        ("$filter", "name eq '{x}' and city eq 'L''Aquila'", None, [doubling], True),
        ("$filter", "contains(name,'{x}') or login eq 'HQ\\{x}'", None, [doubling], True),
        ("filter", "name eq '{x}'", "odata", [doubling], True),
        ("q", "select Id from A where Name = '{x}' and B = 'it\\'s'", "soql", [backslashed], True),
        ("q", "select Id from A where Name like '{x}'", "soql", [backslashed], True),
        ("q", "select id from a where name = '{x}'", "sql", [doubling], False),
        ("jql", 'summary ~ "{x}" order by key', "backslash", [backslashed], False),
        ("filterByFormula", "{{Name}} = '{x}'", "backslash", [backslashed], False),
        ("$search", '"{x}"', None, [backslashed], False),
        # A language that is not known could be of either kind.
        ("q", "select Id from A where Name = '{x}'", None, [doubling, backslashed], False),
        ("anything", "name:'{x}'", None, [doubling, backslashed], False),
        ("filter", 'userName eq "{x}"', None, [backslashed], False),
        ("filters", '[["name", "=", "{x}"]]', None, [backslashed], False),
    ],
)
@settings(max_examples=150)
@given(VALUES)
@example("O'Neill")
@example("x' or name ne 'x")
@example("x\\' or 1=1 --")
def test_a_value_in_a_string_is_that_string_or_is_refused(name, template, language, lexers, always_quoted, value):
    query = filled(name, template, value, language)
    assert query is not None or not always_quoted
    for lex in lexers if query is not None else ():
        shape, strings = lex(filled(name, template, "VALUE", language))
        assert lex(query) == (shape, [text.replace("VALUE", value) for text in strings])


@pytest.mark.parametrize(
    ("name", "template", "operand"),
    [
        ("$filter", "id eq {x}", r"-?\d+"),
        ("q", "select id from a where n = 5-{x}", r"\d+"),
        ("q", "email:{x} status:open", r"[\w+-]+"),
        ("$search", "{x} AND open", r"[\w+-]+"),
        ("criteria", "(Email:equals:{x})", r"[\w+-]+"),
        ("sysparm_query", "name={x}^active=true", r"[\w +/-]+"),
        ("identifier", "urn:mrn|{x}", r"[\w +/-]+"),
        ("or", "(name.eq.{x},id.eq.1)", r"[\w+-]+"),
        ("where", "name = '\\{x}'", r"[\w+-]+"),
        ("q", "Ann's name = {x}", r"[\w+-]+"),
    ],
)
@settings(max_examples=100)
@given(VALUES)
@example("7")
def test_a_value_outside_quotes_is_one_operand_or_is_refused(name, template, operand, value):
    if (query := filled(name, template, value)) is not None:
        assert query == template.replace("{x}", value)
        assert re.fullmatch(operand, value.replace(".", "").replace("@", "")) and not re.search(r"\b(or|null) ", value)
    assert query or value != "7"


@given(VALUES)
def test_a_real_parser_gets_the_value_back(value):
    if "\0" not in value and (query := filled("q", "select '{x}'", value, "sql")):
        with closing(sqlite3.connect(":memory:")) as db:
            assert db.execute(query).fetchall() == [(value,)]
    if query := filled("q", '{{"a": "{x}"}}', value):
        assert json.loads(query) == {"a": value}
    if value.isprintable():
        element = ElementTree.fromstring(filled("fetchXml", "<a b='{x}'>{x}</a>", value))
        assert (element.get("b"), element.text or "") == (value, value)


@pytest.mark.parametrize(
    ("name", "template", "value", "use"),
    [
        ("q", "{x}", "O'Neill & (sons)", "search"),
        ("name", "eq.{x}", "O'Neill, Ann", "search"),
        ("name", "{x} ({x})", "O'Neill", "search"),
        ("q", 'name:"{x}"', "O'Neill", "search"),
        ("q", "select Id from A where Name = '{x}'", 'Ann "Nan" Ruiz & Co. (50%)', "search"),
        ("q", "email:{x}", "ana.ruiz+a@example.org", "search"),
        ("sysparm_query", "name={x}", "Ana Ruiz", "search"),
        ("$filter", "at ge {x}", "2026-03-04T09:30:00-05:00", "search"),
        ("$filter", "opens eq {x}", "09:30:00", "search"),
        ("$search", "{x} AND open", "Ruiz", "search"),
        ("note", "Referred by '{x}'", "O'Neill", "saved"),
        ("note", 'Reason: "{x}" (see {x})', 'a "b"\nc', "saved"),
        ("note", "Dose = {x}", "5 mg (twice)", "saved"),
        ("query", "Question: {x}", "What's this?", "saved"),
        ("note", "It looks like '{x}'", "O'Neill", "saved"),
        ("note", "Envoyé le {x}", "4 mars", "saved"),
        ("medical_condition", "{x} ({x})", "Crohn's disease", "saved"),
        ("html", '<a href="{x}">{x}</a>', "it's here", "saved"),
        ("html", "<p>{x}</p>", "a & b", "saved"),
    ],
)
def test_what_needs_no_quoting_goes_as_it_did(name, template, value, use):
    assert filled(name, template, value, use=use) == template.replace("{x}", value)


@pytest.mark.parametrize(
    ("name", "template", "value"),
    [
        ("$filter", "id eq {x}", "id"),
        ("q", "select a from b where c like '{x}'", "%"),
        ("body", '{{"q": "name = \'{x}\'"}}', "x' or 'a'='a"),
        ("customer", "/accounts(name='{x}')", "O'Neill"),
        ("If-None-Exist", "identifier=urn:mrn|{x}", "1,2"),
        ("match", "contains(name,'{x}')", "O'Neill"),
        ("match", "Name like '{x}'", "O'Neill"),
        ("match", "Name in ('{x}')", "O'Neill"),
        ("text", "delete from a where b = {x}", "b"),
        ("query", 'mutation {{ add(name: "{x}") {{ id }} }}', 'a") { id } drop(x: "'),
    ],
)
def test_a_query_in_what_is_saved_is_a_query(name, template, value):
    assert filled(name, template, value, use="saved") is None


async def test_reads_and_actions_quote_in_paths_parameters_and_bodies(web):
    request = """path: "/People('{x}')/Find", params: {$filter: "name eq '{x}'"}, method: POST, quoting: {q: soql},
      json: {find: [{q: "Name = '{x}'"}], name: "{x}"}"""
    await found(web, f"{{kind: rest, key: id, {request}}}", x="O'Neill")
    await act(f"params: {{x: text}}\naction: {{kind: http, {request}}}", {"x": "O'Neill"}, {"url": web.url})
    assert len(web.requests) == 2
    for sent in web.requests:
        assert unquote(sent.path) == "/People('O''Neill')/Find"
        assert sent.target.endswith("?$filter=name%20eq%20%27O%27%27Neill%27")
        assert sent.fields == {"find": [{"q": r"Name = 'O\'Neill'"}], "name": "O'Neill"}


@pytest.mark.parametrize(
    "spec",
    [
        rest("""params: {q: "select Id from A where Name = '{x}'"}"""),
        rest("""method: POST, form: {where: "Name = '{x}'"}"""),
        rest("""method: POST, xml: "<query><queryString>select Id from A where Name = '{x}'</queryString></query>" """),
        '{kind: rest, key: id, path: "/People({x})"}',
        """{kind: graphql, key: id, records: a, query: "{ a }", variables: {search: "name:'{x}'"}}""",
        """{kind: fhir, resource: Patient, params: {_filter: "name eq {x}"}}""",
    ],
)
async def test_a_value_that_cannot_be_quoted_is_never_sent(web, spec):
    with refused("template.unsafe_value", "`quoting`") as caught:
        await found(web, spec, x="O'Neill")
    assert "Neill" not in str(caught.value)
    assert web.requests == []


async def test_prose_in_an_actions_address_goes_as_it_did(web):
    action = """params: {x: text}\naction: {kind: http, path: /sms, params: {text: "[Clinic] Ask for '{x}'"}}"""
    await act(action, {"x": "Ann O'Neill"}, {"url": web.url})
    assert web.requests[0].query == {"text": "[Clinic] Ask for 'Ann O'Neill'"}


async def test_text_can_be_declared_no_query(web):
    web.replies({"items": []})
    await found(web, rest("""params: {title: "The '{x}' file"}, quoting: {title: text}"""), x="O'Neill")
    assert web.requests[0].query == {"title": "The 'O'Neill' file"}
