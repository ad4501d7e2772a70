"""Reads and actions, on SQLite and on PostgreSQL."""

import os
import socket
import sqlite3
from contextlib import closing

import psycopg
import pytest

from handfast.contracts.capability.judge import judge
from handfast.contracts.values.records import MAX_RECORDS
from handfast.services.connectors.database import Database
from handfast.services.verifier.reads import Reads
from tests.support.checks import access, act, bind, capability, ids, read, refused
from tests.support.databases import INVOICE_PARAMS
from tests.support.ports import free_port

SCHEMA = """
drop table if exists invoices; drop table if exists lines; drop table if exists accounts;
create table invoices (id {serial} primary key, number text unique, note text, paid boolean, at {instant}, due date);
create table lines (invoice_id integer, code text, amount numeric(12, 2), primary key (invoice_id, code));
create table accounts (id bigint primary key, owed numeric(12, 2));
insert into accounts values (9007199254740993, 100.10), (9007199254740992, 0);
"""
COUNTING = "with recursive n(id) as (select 1 union all select id + 1 from n) select {} from n"


class Books:
    def __init__(self, url):
        self.url, self.is_sqlite = url, url.startswith("sqlite")
        with closing(self._connect()) as db, db:
            if self.is_sqlite:
                db.executescript(SCHEMA.format(serial="integer", instant="text"))
            else:
                db.execute(SCHEMA.format(serial="serial", instant="timestamptz"))

    def _connect(self):
        return sqlite3.connect(self.url.removeprefix("sqlite:///")) if self.is_sqlite else psycopg.connect(self.url)

    def rows(self, query):
        with closing(self._connect()) as db:
            return db.execute(query).fetchall()

    async def read(self, query, params=None, **settings):
        return await read(f'{{kind: sql, key: id, query: "{query}"}}', params, database=self.url, **settings)


@pytest.fixture(params=["sqlite", "postgresql"])
def books(request, tmp_path):
    return Books(
        f"sqlite:///{tmp_path}/a b?.db" if request.param == "sqlite" else request.getfixturevalue("postgresql")
    )


INVOICE = """
params:
  {number: text, note: optional text, paid: boolean, at: datetime, due: date, account: integer, total: decimal,
   lines: [{code: text, amount: decimal}]}
reads:
  invoices: {kind: sql, key: id, query: "select * from invoices where number = :number"}
  lines: {kind: sql, key: [invoice_id, code], query: select * from lines}
  accounts: {kind: sql, key: id, query: select * from accounts}
action:
  kind: sql
  query:
    - insert into invoices (number, note, paid, at, due) values (:number, :note, :paid, :at, :due)
    - for_each: lines
      query: insert into lines values ((select id from invoices where number = :number), :item.code, :item.amount)
    - update accounts set owed = round(owed + :total, 2) where id = :account
effects:
  invoice:
    read: invoices
    change: created
    match: {number: "{number}"}
    expect: {note: "{note}", paid: "{paid}", at: "{at}", due: "{due}"}
  lines:
    {read: lines, change: created, for_each: lines,
     match: {invoice_id: "{invoice.id}", code: "{item.code}"}, expect: {amount: "{item.amount}"}}
  balance: {read: accounts, change: updated, match: {id: "{account}"}, add: {owed: "{total}"}}
"""
AWKWARD = "I-1'); drop table lines; -- :note %s {x}"
PARAMS = INVOICE_PARAMS | {
    "number": AWKWARD,
    "lines": [{"code": "A", "amount": "100.00"}, {"code": "B", "amount": "25.10"}],
}


@pytest.mark.parametrize(("first_amount", "verdict"), [("100.00", "confirmed"), ("100.004", None)])
async def test_an_invoice_with_its_lines_and_a_balance(books, first_amount, verdict):
    params = PARAMS | {"lines": [{"code": "A", "amount": first_amount}, PARAMS["lines"][1]]}
    declared, reads = capability(INVOICE), Reads({"app": access(database=books.url)})
    bindings = bind(declared, **params)
    before = await reads.take(declared, declared.reads, bindings)
    assert (await act(INVOICE, params, {"database": books.url})).status == "replied"
    judgement = judge(declared, bindings, before, await reads.take_after(declared, bindings, before))
    await reads.aclose()
    # PostgreSQL rounds an amount to its column without a word, and the check notices.
    assert judgement.verdict == (verdict or ("confirmed" if books.is_sqlite else "refuted"))
    assert books.rows("select number, note from invoices") == [(AWKWARD, None)]
    assert [str(owed)[:5] for (owed,) in books.rows("select owed from accounts where owed <> 0")] == ["225.2"]


async def test_a_statement_that_fails_takes_the_others_back_and_its_message_stays_private(books):
    report = await act(INVOICE, PARAMS | {"lines": [{"code": "Ann", "amount": "1"}] * 2}, {"database": books.url})
    assert report.status == "failed"
    assert "Ann" not in repr(report) and "unique" in report.detail.lower()
    assert books.rows("select * from invoices") == books.rows("select * from lines") == []


async def test_an_action_that_runs_out_of_time_is_rolled_back(books):
    text = f'action: {{kind: sql, query: [delete from accounts, "{COUNTING.format("count(*)")}"]}}'
    assert (await act(text, {}, {"database": books.url}, seconds=0.2)).status == "failed"
    assert len(books.rows("select * from accounts")) == 2


async def test_the_neighbour_of_a_large_id_is_not_read(books):
    query = "select * from accounts where id = :id and 'a:b%' like 'a%'"
    assert ids(await books.read(query, {"id": "9007199254740993"})) == ["9007199254740993"]


@pytest.mark.parametrize(
    "query",
    [
        "delete from accounts returning id",
        "with gone as (delete from accounts returning id) select * from gone",
        "drop table accounts",
        "create temporary table accounts (id integer)",
        "select nextval('invoices_id_seq') as id",
        "select set_config('transaction_read_only', 'off', false) as id",
        "vacuum into '{folder}/copy.db'",
        "attach '{folder}/copy.db' as other",
    ],
)
async def test_a_read_that_tries_to_write_fails(books, query, tmp_path):
    with refused("read.failed"):
        await books.read(query.format(folder=tmp_path))
    assert len(books.rows("select * from accounts")) == 2
    assert not (tmp_path / "copy.db").exists()


async def test_a_read_is_bounded_in_time(books):
    with pytest.raises(Exception, match=r"read\.(timeout|failed)"):
        await books.read(COUNTING.format("count(*) as id"), timeout=0.2)


@pytest.mark.slow
async def test_a_read_is_bounded_in_size(books):
    assert len(await books.read(f"{COUNTING.format('id')} limit {MAX_RECORDS}")) == MAX_RECORDS
    with refused("read.too_large"):
        await books.read(COUNTING.format("id"))


async def test_two_columns_of_one_name_are_ambiguous(books):
    with refused("read.malformed"):
        await books.read("select 1 as id, 2 as id")


async def test_an_error_that_quotes_a_value_is_not_repeated(postgresql):
    with refused("read.failed") as caught:
        await Books(postgresql).read("select cast(:name as integer) as id", {"name": "Ann"})
    assert "Ann" not in str(caught.value)


def test_the_kernel_watches_a_link_to_postgresql(postgresql):
    with (
        closing(Database(access(database=postgresql).database, read_only=True)) as database,
        database.connect() as connection,
        socket.socket(fileno=os.dup(connection.connection.fileno())) as link,
    ):
        assert link.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        assert link.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE) == 5
        assert link.getsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT) == 15_000


async def test_json_in_postgresql_stays_exact(postgresql):
    query = "select 1 as id, '[9007199254740993, 125.10]'::jsonb as doc"
    assert await Books(postgresql).read(query) == [{"id": "1", "doc": ["9007199254740993", "125.10"]}]


async def test_a_database_that_is_not_there_is_not_an_empty_one(tmp_path):
    for url in (f"sqlite:///{tmp_path}/absent.db", f"postgresql://tests:secret@127.0.0.1:{free_port()}/absent"):
        with refused("read.failed") as caught:
            await read("{kind: sql, key: id, query: select 1 as id}", database=url)
        assert "secret" not in str(caught.value)
        assert (await act(INVOICE, PARAMS, {"database": url})).status == "unreachable"
    assert list(tmp_path.iterdir()) == []
