"""Which of a real database's errors can pass, and which an action may call `refused` or `busy`."""

import sqlite3
from contextlib import closing

import psycopg
import pytest

from handfast.contracts.capability.sql_errors import CONDITIONS, SqlError
from handfast.contracts.refusal import Refusal, Transient
from handfast.services.connectors.failures import LoginRejected
from tests.support.checks import act, capability, read
from tests.support.databases import mysql_link, on_mysql
from tests.support.ports import free_port

TWICE = "[insert into seats values (2), insert into seats values (1)]"
NAMES_OF_A_DUPLICATE = {
    "sqlite": ["SQLITE_CONSTRAINT", "SQLITE_CONSTRAINT_PRIMARYKEY", "IntegrityError"],
    "postgresql": ["23505", "23", "23000", "unique_violation", "UniqueViolation", "IntegrityError"],
    "mysql": ["1062", "23000", "23", "IntegrityError"],
}
LOCKS = {
    "sqlite": ("begin exclusive", "SQLITE_BUSY"),
    "postgresql": ("lock table seats", "query_canceled"),
    "mysql": ("lock tables seats write", "1205"),
}


class Seats:
    def __init__(self, make, url):
        self.make, self.url = make, url
        self.run("drop table if exists seats", "create table seats (id integer primary key)")
        self.run("insert into seats values (1)")

    def connect(self):
        if self.make == "sqlite":
            return closing(sqlite3.connect(self.url.removeprefix("sqlite:///")))
        return closing(psycopg.connect(self.url) if self.make == "postgresql" else mysql_link(self.url))

    def run(self, *statements):
        with self.connect() as link:
            cursor = link.cursor()
            for statement in statements:
                cursor.execute(statement)
            rows = [row[0] for row in cursor.fetchall()] if cursor.description else None
            link.commit()
        return rows

    async def save(self, query, meanings="", **options):
        return await act(f"action: {{kind: sql, query: {query}, {meanings}}}", {}, {"database": self.url}, **options)


@pytest.fixture(params=list(LOCKS))
def seats(request, tmp_path):
    make = request.param
    return Seats(make, f"sqlite:///{tmp_path}/seats.db" if make == "sqlite" else request.getfixturevalue(make))


async def read_can_pass(url, query="select 1 as id", **settings):
    with pytest.raises(Refusal) as caught:
        await read(f'{{kind: sql, key: id, query: "{query}"}}', database=url, **settings)
    return isinstance(caught.value, Transient)


async def save_can_pass(url):
    report = await act("action: {kind: sql, query: select 1}", {}, {"database": url})
    assert report.status == "unreachable"
    return not report.lasting


async def test_a_listed_error_has_its_meaning_under_any_name_and_nothing_is_saved(seats):
    for name in NAMES_OF_A_DUPLICATE[seats.make]:
        report = await seats.save(TWICE, f"refused: [{name}]")
        assert (report.status, bool(report.detail)) == ("refused", True), name
    assert (await seats.save(TWICE, "refused: [DataError], busy: [40001]")).status == "failed"
    assert seats.run("select id from seats") == [1]


async def test_the_most_exact_name_decides(seats):
    exact = NAMES_OF_A_DUPLICATE[seats.make][0]
    assert (await seats.save(TWICE, f"refused: [IntegrityError], busy: [{exact}]")).status == "busy"


async def test_a_lock_can_be_called_busy_and_is_waited_out_by_a_read(seats):
    lock, name = LOCKS[seats.make]
    with seats.connect() as link:
        link.cursor().execute(lock)
        assert (await seats.save("insert into seats values (2)", f"busy: [{name}]", seconds=0.5)).status == "busy"
        assert await read_can_pass(seats.url, "select id from seats", timeout=0.5)
    assert seats.run("select id from seats") == [1]


async def test_a_bad_query_cannot_pass(seats):
    assert not await read_can_pass(seats.url, "select id from no_seats")


async def test_a_commit_that_a_reader_blocks_is_rolled_back_before_it_is_called_busy(tmp_path):
    seats = Seats("sqlite", f"sqlite:///{tmp_path}/seats.db")
    with seats.connect() as link:
        link.execute("begin")
        link.execute("select * from seats").fetchall()
        assert (await seats.save("insert into seats values (2)", "busy: SQLITE_BUSY", seconds=0.2)).status == "busy"
    assert seats.run("select id from seats") == [1]


async def test_a_constraint_that_fails_at_the_commit_is_refused(postgresql):
    seats = Seats("postgresql", postgresql)
    seats.run("alter table seats drop constraint seats_pkey, add unique (id) deferrable initially deferred")
    assert (await seats.save(TWICE, "refused: unique_violation")).status == "refused"
    assert seats.run("select id from seats") == [1]


async def test_a_table_that_cannot_roll_back_is_never_refused(mysql):
    seats = Seats("mysql", mysql)
    seats.run("alter table seats engine = MyISAM")
    assert (await seats.save(TWICE, "refused: 1062")).status == "failed"
    assert seats.run("select id from seats order by id") == [1, 2]


async def test_a_lost_connection_can_pass_for_a_read_and_has_no_meaning_for_a_save(postgresql, mysql):
    ending = "select pg_terminate_backend(pg_backend_pid()) as id"
    assert await read_can_pass(postgresql, ending)
    assert (await Seats("postgresql", postgresql).save(ending, "busy: [40, 57014]")).status == "unanswered"
    assert (await Seats("mysql", mysql).save("kill connection_id()", "busy: [70100]")).status == "unanswered"


@pytest.mark.parametrize("scheme", ["postgresql", "mysql"])
async def test_a_server_that_is_down_can_pass(scheme):
    url = f"{scheme}://tests@127.0.0.1:{free_port()}/books"
    assert await read_can_pass(url) and await save_can_pass(url)


async def test_a_bad_login_or_a_missing_database_cannot_pass(postgresql, mysql, tmp_path):
    strangers = [postgresql.replace("tests@", "nobody@"), mysql.replace("tests@", "tests:wrong@")]
    for url in (*strangers, f"{postgresql}_not", f"{mysql}_not", f"sqlite:///{tmp_path}/not.db"):
        assert not await read_can_pass(url) and not await save_can_pass(url), url


async def test_a_rejected_login_is_told_from_other_failures(postgresql, mysql):
    async def is_rejected(url):
        with pytest.raises(Refusal) as caught:
            await read('{kind: sql, key: id, query: "select id from password"}', database=url)
        return isinstance(caught.value, LoginRejected)

    strangers = [postgresql.replace("tests@", "nobody@"), mysql.replace("tests@", "tests:wrong@")]
    others = [postgresql, mysql, f"{postgresql}_not", f"{mysql}_not"]
    assert [url for url in (*strangers, *others) if await is_rejected(url)] == strangers


async def test_too_many_connections_can_pass(postgresql, mysql):
    Seats("postgresql", postgresql).run("drop role if exists crowd", "create role crowd login connection limit 0")
    on_mysql(mysql, "create user crowd@'127.0.0.1' with max_user_connections 1")
    on_mysql(mysql, "grant select on books.* to crowd@'127.0.0.1'")
    with mysql_link(mysql.replace("tests@", "crowd@")):
        for url in (postgresql, mysql):
            assert await read_can_pass(crowded := url.replace("tests@", "crowd@")) and await save_can_pass(crowded)


def test_each_condition_name_has_the_code_that_psycopg_gives_it():
    assert {name: psycopg.errors.lookup(name).sqlstate for name in CONDITIONS} == {
        name: code.ljust(5, "0") for name, code in CONDITIONS.items()
    }


def test_an_unknown_outcome_is_not_covered_by_its_class():
    action = capability("action: {kind: sql, query: select 1, busy: [40]}").action
    assert [action.meaning_of(SqlError((), state)) for state in ("40001", "40003")] == ["busy", None]


@pytest.mark.parametrize(
    ("action", "saying"),
    [
        *(
            (f"kind: sql, query: select 1, refused: [{name}]", "does not show that the database rolled back")
            for name in ("08006", "08", "40003", "57P01", "57", "HY000", "2013", "1180", "OperationalError", "Error")
        ),
        ("kind: sql, query: select 1, busy: [connection_failure]", "does not show"),
        ("kind: sql, query: select 1, busy: [SQLITE_IOERR]", "does not show"),
        *((f"kind: sql, query: select 1, busy: [{name}]", "write a SQLSTATE") for name in ("429", "uniqe", "{}")),
        ("kind: sql, query: select 1, refused: [23505], busy: [unique_violation]", "also under `refused`"),
        ("kind: command, argv: [x], refused: [1]", "only for an action of one request"),
        ("kind: browser, busy: [429]", "only for an action of one request"),
    ],
)
def test_a_meaning_that_cannot_hold_is_refused(action, saying):
    with pytest.raises(Refusal, match=saying):
        capability(f"action: {{{action}}}")
