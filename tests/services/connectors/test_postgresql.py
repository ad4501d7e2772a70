"""PostgreSQL as sites run it: behind a pooler, on several hosts, and with old data."""

import asyncio

import psycopg
import pytest

from handfast.services.executor.sender import sender_for
from handfast.services.verifier.reads import Reads
from tests.support import databases
from tests.support.checks import access, bind, capability, read, refused, saved, send
from tests.support.ports import free_port


def run(url, statements):
    with psycopg.connect(url, autocommit=True) as db:
        done = db.execute(statements)
        return done.fetchall() if done.description else None


def select(url, query, **params):
    return read(f'{{kind: sql, key: id, query: "{query}"}}', params, database=url)


VISIT = """
params: {n: integer}
reads: {it: {kind: sql, key: id, query: "select * from visits where id = :n"}}
action: {kind: sql, query: "insert into visits values (:n)"}
"""


async def test_forty_saves_share_two_sessions_of_a_pooler_and_leave_nothing_in_them(postgresql):
    run(postgresql, "drop table if exists visits; create table visits (id integer)")
    with databases.pgbouncer(postgresql) as url:
        declared, reads = capability(VISIT), Reads({"app": access(database=url)})
        sender = sender_for("sql")(access(database=url))

        async def visit(n):
            report = await send(sender, VISIT, {"n": n})
            return report.status, list((await reads.take(declared, ["it"], bind(declared, n=n)))["it"].rows)

        try:
            for wave in range(0, 40, 2):  # A driver prepares what one connection has sent five times.
                pair = (wave, wave + 1)
                assert await asyncio.gather(*map(visit, pair)) == [("replied", [str(n)]) for n in pair]
        finally:
            await reads.aclose()
            await sender.aclose()
        left = "select current_setting('statement_timeout'), current_setting('transaction_read_only'), count(*)"
        assert [run(url, f"{left} from pg_prepared_statements") for _ in range(2)] == [[("0", "off", 0)]] * 2
        with refused("read.failed", "ReadOnly"):
            await select(url, "select id from visits for update")
    assert run(postgresql, "select count(*) from visits") == [(40,)]


@pytest.mark.parametrize(
    ("literal", "cell"),
    [
        ("'infinity'::date", "infinity"),
        ("'-infinity'::timestamp", "-infinity"),
        ("'infinity'::timestamptz", "infinity"),
        ("'0044-03-15 BC'::date", "0044-03-15 BC"),
        ("'10000-01-01'::date", "10000-01-01"),
        ("'24:00'::time", "24:00:00"),
        ("array['infinity', '2026-03-04']::date[]", ["infinity", "2026-03-04"]),
        ("daterange('2026-03-04', 'infinity')", "[2026-03-04, infinity)"),
        ("'2026-03-04 09:30'::timestamp", "2026-03-04T09:30:00"),
    ],
)
async def test_a_time_that_python_cannot_hold_is_read_as_the_server_writes_it(postgresql, literal, cell):
    assert await select(postgresql, f"select 1 as id, {literal} as at") == [{"id": "1", "at": cell}]


async def test_a_date_style_other_than_iso_does_not_fail_the_read(postgresql):
    url = f"{postgresql}?options=-c%20datestyle%3DGerman%20-c%20timezone%3DUTC"
    query = "select '2026-03-04'::date as id, '2026-03-04 09:30Z'::timestamptz as at"
    assert await select(url, query) == [{"id": "2026-03-04", "at": "04.03.2026 09:30:00 UTC"}]


async def test_an_open_end_can_be_closed(postgresql):
    run(postgresql, "drop table if exists terms; create table terms as select 1 as id, 'infinity'::date as ends")
    closing = """
        params: {ends: date}
        reads: {it: {kind: sql, key: id, query: select * from terms}}
        action: {kind: sql, query: "update terms set ends = :ends"}
        effects: {closed: {read: it, change: updated, match: {id: 1}, expect: {ends: "{ends}"}}}
    """
    assert (await saved(closing, {"ends": "2026-03-04"}, database=postgresql)).verdict == "confirmed"


NAME = """
params: {name: text}
reads: {it: {kind: sql, key: name, query: "select * from names"}}
action: {kind: sql, query: "insert into names values (:name)"}
effects: {made: {read: it, change: created, match: {name: "{name}"}}}
"""


async def test_a_sql_ascii_database_holds_utf_8_unless_its_url_says_otherwise(postgresql):
    run(postgresql, "create database old encoding 'SQL_ASCII' locale 'C' template template0")
    url = postgresql.removesuffix("postgres") + "old"
    run(url, "create table names (name text)")
    assert (await saved(NAME, {"name": "Jos\u00e9"}, database=url)).verdict == "confirmed"
    assert run(url, "select name from names") == [("Jos\u00e9".encode(),)]

    run(url, r"update names set name = E'Jos\351'")
    with refused("read.failed", "client_encoding"):
        await saved(NAME, {"name": "Jos\u00e9"}, database=url)
    with refused("baseline.already_there"):
        await saved(NAME, {"name": "Jos\u00e9"}, database=f"{url}?client_encoding=win1252")


@pytest.mark.parametrize(
    "hosts",
    [
        "127.0.0.1:{down},127.0.0.1:{up}/postgres",
        "[::1]:{down},127.0.0.1:{up}/postgres?target_session_attrs=any&application_name=a%20b",
        "127.0.0.1:{down},127.0.0.1/postgres?port={up}",
        "/postgres?host=127.0.0.1:{down}&host=127.0.0.1:{up}",
        "{socket}:{up}/postgres",
    ],
)
async def test_a_url_may_name_several_hosts_or_a_socket(postgresql, hosts):
    [(up, folder)] = run(postgresql, "select current_setting('port'), current_setting('unix_socket_directories')")
    url = "postgresql://tests:a%2Cb@" + hosts.format(down=free_port(), up=up, socket=folder.replace("/", "%2F"))
    assert await select(url, "select 1 as id") == [{"id": "1"}]


def test_of_several_hosts_only_the_primary_is_used_unless_the_url_says_otherwise():
    assert access(database="postgres://a,b/emr").database.endswith("target_session_attrs=primary")
    assert "primary" not in access(database="postgres://a,b/emr?target_session_attrs=any").database
