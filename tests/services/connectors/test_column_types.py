"""Columns whose type or collation says how they hold text, on each database."""

import sqlite3
from contextlib import closing

import psycopg
import pytest

from tests.support.checks import refused, saved
from tests.support.databases import is_mariadb, on_mysql

UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
READ = 'params: {code: text}\nreads: {it: {kind: sql, key: id, query: "select * from codes; -- All."RULES}}\n'
INSERT = READ + (
    'action: {kind: sql, query: "insert into codes values (2, :code)"}\n'
    'effects: {made: {read: it, change: created, match: {code: "{code}"}}}'
)
UPDATE = READ + (
    'action: {kind: sql, query: "update codes set code = VALUE"}\n'
    'effects: {set: {read: it, change: updated, match: {id: 1}, expect: {code: "{code}"}}}'
)
PREPARED = """
create extension if not exists citext;
create collation if not exists any_case (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
drop domain if exists reference; create domain reference as char(10);
"""


@pytest.fixture
def codes(request, tmp_path):
    """Makes a table of one row, and gives a function that saves to it."""

    def make(database, type, held):
        create, insert = f"create table codes (id integer, code {type})", f"insert into codes values (1, '{held}')"
        if database == "sqlite":
            url = f"sqlite:///{tmp_path}/codes.db"
            with closing(sqlite3.connect(tmp_path / "codes.db")) as db:
                db.executescript(f"{create}; {insert}")
        elif database == "mysql":
            url = request.getfixturevalue("mysql")
            if type == "uuid" and not is_mariadb(url):
                pytest.skip("only MariaDB has a uuid type")
            on_mysql(url, "drop table if exists codes", create, insert)
        else:
            with psycopg.connect(url := request.getfixturevalue("postgresql")) as db:
                db.execute(f"drop table if exists codes; {PREPARED} {create}; {insert}")
        return lambda text, code, rules="": saved(text.replace("RULES", rules), {"code": code}, database=url)

    return make


@pytest.mark.parametrize(
    ("database", "type", "held", "given"),
    [
        ("postgresql", "char(10)", "R-1", "R-1"),
        ("postgresql", "reference", "R-1", "R-1 "),
        ("postgresql", "uuid", UUID, UUID.upper()),
        ("postgresql", "uuid", UUID, f"{{{UUID.replace('-', '')}}}"),
        ("postgresql", "citext", "old@example.org", "Old@Example.org"),
        ("postgresql", "text collate any_case", "old@example.org", "Old@Example.org"),
        ("mysql", "char(10) collate utf8mb4_bin", "R-1", "R-1  "),
        ("mysql", "uuid", UUID, UUID.upper().replace("-", "")),
        ("mysql", "varchar(40)", "old@example.org", "Old@Example.org"),
        ("mysql", "text character set latin1", "old@example.org", "Old@Example.org "),
        ("sqlite", "text collate nocase", "old@example.org", "Old@Example.org"),
        ("sqlite", "text collate rtrim", "R-1  ", "R-1"),
    ],
)
async def test_a_value_that_the_column_takes_for_the_same_is_already_there(codes, database, type, held, given):
    with refused("baseline.already_there"):
        await codes(database, type, held)(INSERT, given)


@pytest.mark.parametrize(
    ("database", "type", "held", "given", "fact"),
    [
        ("postgresql", "char(10)", "R-1", "R-2", "R-2"),
        ("postgresql", "char(10)", "R-1", "r-1", "r-1"),
        ("postgresql", "uuid", UUID.replace("a", "b"), UUID.upper(), UUID),
        ("postgresql", "text", "ana", "Ana", "Ana"),
        ("postgresql", "varchar(10)", "R-1", "R-1 ", "R-1 "),
        ("mysql", "uuid", UUID.replace("a", "b"), UUID.upper(), UUID),
        ("mysql", "char(10)", "R-1", "R-2 ", "R-2"),
        ("mysql", "varchar(10) collate utf8mb4_bin", "ana", "Ana", "Ana"),
        ("mysql", "varbinary(10)", "ana", "ana ", "ana "),
        ("sqlite", "char(10)", "ana", "Ana ", "Ana "),
    ],
)
async def test_another_value_is_saved_and_its_fact_is_the_columns(codes, database, type, held, given, fact):
    judgement = await codes(database, type, held)(INSERT, given)
    assert (judgement.verdict, judgement.facts["code"].text) == ("confirmed", fact)


async def test_an_accent_that_a_collation_ignores_is_in_doubt_until_the_read_says(codes):
    save = codes("mysql", "varchar(10)", "Pena")
    with refused("baseline.unclear", "stored_as"):
        await save(INSERT, "Pe\u00f1a")
    with refused("baseline.already_there"):
        await save(INSERT, "Pe\u00f1a", ", stored_as: {code: unaccented}")
    assert (await save(INSERT, "Pe\u00f1a", ", stored_as: {code: exact}")).verdict == "confirmed"


@pytest.mark.parametrize(
    ("database", "type"), [("postgresql", "citext"), ("mysql", "varchar(10)"), ("sqlite", "text collate nocase")]
)
@pytest.mark.parametrize(("value", "verdict"), [(":code", "confirmed"), ("code", "refuted")])
async def test_a_change_of_case_alone_is_checked_where_the_column_keeps_case(codes, database, type, value, verdict):
    judgement = await codes(database, type, "mcdonald")(UPDATE.replace("VALUE", value), "McDonald")
    assert judgement.verdict == verdict


async def test_a_stored_baseline_is_matched_by_the_columns_type(codes):
    delete = READ + (
        'action: {kind: sql, query: "delete from codes where code = :code"}\n'
        'effects: {gone: {read: it, change: deleted, match: {code: "{code}"}}}'
    )
    assert (await codes("postgresql", "char(10)", "R-1")(delete, "R-1")).verdict == "confirmed"
