"""Reads and actions on MariaDB, or on the MySQL that HANDFAST_MYSQLD names."""

import asyncio
import json
import socket
from contextlib import contextmanager
from decimal import Decimal
from urllib.parse import quote

import pytest
from pydantic import ValidationError

from handfast import api
from handfast.services.connectors.databases import mysql as driver
from tests.support import databases
from tests.support.checks import access, act, ids, read, refused, saved
from tests.support.databases import on_mysql
from tests.support.deployment import eventually, outcomes
from tests.support.outside import call
from tests.support.ports import free_port

SCHEMA = """
drop table if exists invoices, accounts;
create table invoices (id serial, number varchar(99) unique, note text, paid boolean, at timestamp(6) null, due date);
create table accounts (id bigint primary key, owed decimal(30, 2));
insert into accounts values (9007199254740993, 12345678901234567890.10), (9007199254740992, 0)
"""
INVOICE = """
params: {number: text, note: optional text, paid: boolean, at: datetime, due: date, account: integer, total: decimal}
reads:
  invoices: {kind: sql, key: id, query: "select * from invoices where number = :number and 'a:b%' like 'a%'"}
  accounts: {kind: sql, key: id, query: select * from accounts}
action:
  kind: sql
  query:
    - update accounts set owed = owed + :total where id = :account
    - insert into invoices (number, note, paid, at, due) values (:number, :note, :paid, :at, :due)
effects:
  invoice:
    read: invoices
    change: created
    match: {number: "{number}"}
    expect: {note: "{note}", paid: "{paid}", at: "{at}", due: "{due}"}
  balance: {read: accounts, change: updated, match: {id: "{account}"}, add: {owed: "{total}"}}
"""
AWKWARD = "I-1\\'); drop table accounts; -- :note %s {x} \U0001f9fe"
PARAMS = databases.INVOICE_PARAMS | {"number": AWKWARD, "at": "2026-03-04T23:30:00.25-05:00", "total": "125.11"}
UNTOUCHED = [(Decimal(0),), (Decimal("12345678901234567890.10"),)]


@pytest.fixture
def books(mysql):
    on_mysql(mysql, *SCHEMA.split(";"))
    return mysql


def select(url, query, params=None):
    return read(f"{{kind: sql, key: id, query: {json.dumps(query)}}}", params, database=url)


def owed(url):
    return on_mysql(url, "select owed from accounts order by id")


@contextmanager
def server_set(url, setting):
    on_mysql(url, f"set global {setting}")
    try:
        yield
    finally:
        on_mysql(url, f"set global {setting.partition('=')[0]} = default")


@pytest.mark.parametrize("setting", ["sql_mode = 'NO_BACKSLASH_ESCAPES,ANSI'", "time_zone = '+05:30'"])
async def test_an_invoice_and_a_balance_are_exact_however_the_server_is_set(books, setting):
    with server_set(books, setting):
        assert (await saved(INVOICE, PARAMS, database=books)).verdict == "confirmed"
    assert on_mysql(books, "select number, note, unix_timestamp(at) from invoices") == [
        (AWKWARD, None, Decimal("1772685000.25"))
    ]
    assert owed(books) == [(0,), (Decimal("12345678901234568015.21"),)]


async def test_text_picks_a_large_id_and_not_its_neighbour(books):
    query = "select * from accounts where id = :id"
    assert ids(await select(books, query, {"id": "9007199254740993"})) == ["9007199254740993"]


async def test_a_number_can_be_a_limit(books):
    text = 'params: {n: integer}\naction: {kind: sql, query: "delete from accounts order by id limit :n"}'
    assert (await act(text, {"n": 1}, {"database": books})).status == "replied"
    assert owed(books) == UNTOUCHED[1:]


async def test_json_stays_exact(books):
    [row] = await select(books, "select 1 as id, json_array(9007199254740993) as doc")
    assert row["doc"] == ("[9007199254740993]" if databases.is_mariadb(books) else ["9007199254740993"])


async def test_each_type_is_read_without_loss(books):
    on_mysql(
        books,
        "set sql_mode = ''",
        "create table kinds (id bigint unsigned, f float, g float, b bit(1), t time, d date, s timestamp null, "
        "l datetime(3), `a:%``b` text)",
        "insert into kinds values (18446744073709551615, 1234567, 125.1, 1, '-25:30:00', '0000-00-00', null, "
        "'2026-03-04 09:30:00.125', '')",
    )
    assert await select(books, "select * from kinds # All of them.") == [
        {"id": "18446744073709551615", "f": "1234567.0", "g": "125.1", "b": "1", "t": "-25:30:00"}
        | {"d": "0000-00-00", "s": None, "l": "2026-03-04T09:30:00.125000", "a:%`b": ""}
    ]


@pytest.mark.parametrize("value", ["' or 1 = 1 or '", "\n or 1 = 1 #", "\\", "` or 1 or `", ""])
async def test_a_value_stays_data_beside_a_comment_that_only_mysql_knows(books, value):
    with server_set(books, "sql_mode = 'NO_BACKSLASH_ESCAPES'"):
        query = "select 1 as id, :x as x from accounts where owed = 0 # :x"
        assert await select(books, query, {"x": value}) == [{"id": "1", "x": value}]


@pytest.mark.parametrize(
    "query",
    [
        "delete from accounts returning id",
        "drop table accounts",
        "create temporary table accounts (id integer)",
        "set session transaction read write",
        "select emptied() as id",
        "select * from accounts into outfile '{folder}/copy'",
    ],
)
async def test_a_read_that_tries_to_write_fails(books, query, tmp_path):
    emptied = "create function emptied() returns int deterministic begin delete from accounts; return 1; end"
    on_mysql(books, "drop function if exists emptied", emptied)
    with refused("read.failed"):
        await select(books, query.format(folder=tmp_path))
    assert (owed(books), list(tmp_path.iterdir())) == (UNTOUCHED, [])


async def test_a_read_sees_only_what_is_committed(books):
    on_mysql(books, "set global transaction isolation level read uncommitted")
    try:
        with databases.mysql_link(books) as other, other.cursor() as cursor:
            cursor.execute("insert into accounts values (1, 1)")
            assert await select(books, "select * from accounts where id = 1") == []
    finally:
        on_mysql(books, "set global transaction isolation level repeatable read")


async def test_a_server_cannot_cut_a_read_short_unnoticed(books):
    with server_set(books, "sql_select_limit = 1"):
        assert len(await select(books, "select * from accounts")) == 2
    with server_set(books, "group_concat_max_len = 20"), refused("read.truncated"):
        await select(books, "select group_concat(id) as id from accounts")


async def test_a_recursion_that_the_server_ends_is_not_a_whole_result(books):
    with pytest.raises(Exception, match=r"read\.(truncated|failed)"):
        await select(books, "with recursive n(id) as (select 1 union all select id + 1 from n) select * from n")


async def test_a_failed_read_names_its_cause_and_no_value(books):
    with refused("read.failed", "absent"):
        await select(books, "select * from absent")
    with refused("read.failed") as caught:
        await select(books, "select 1 as id from accounts where :name into", {"name": "Ann"})
    assert "Ann" not in str(caught.value) and b"Ann".hex() not in str(caught.value)
    with refused("read.failed", "error 1054"):
        await select(books, "select `:name` as id", {"name": "Ann"})
    with refused("read.malformed", "two of one name"):
        await select(books, "select 1 as id, 2 as id")
    with refused("read.repeated_record"):  # With rows still on their way.
        await select(books, "select 1 as id from information_schema.collations, accounts a, accounts b, accounts c")


async def test_a_statement_that_fails_takes_the_others_back(books):
    report = await act(INVOICE, PARAMS | {"number": "Ann" * 40}, {"database": books})
    assert (report.status, owed(books)) == ("failed", UNTOUCHED)
    assert "too long" in report.detail and "too long" not in report.summary


async def test_an_action_that_runs_out_of_time_is_rolled_back(books):
    text = "action: {kind: sql, query: [delete from accounts, select sleep(1000)]}"
    assert (await act(text, {}, {"database": books}, seconds=0.2)).status == "failed"
    assert owed(books) == UNTOUCHED


async def test_an_action_does_not_wait_for_a_lock_past_its_time(books):
    with databases.mysql_link(books) as other, other.cursor() as cursor:
        cursor.execute("lock tables invoices write")
        assert (await act(INVOICE, PARAMS, {"database": books}, seconds=0.2)).status == "failed"
    assert owed(books) == UNTOUCHED


async def test_a_lost_link_leaves_the_action_unanswered(books):
    text = "action: {kind: sql, query: [delete from accounts, select sleep(999)]}"
    acting = asyncio.create_task(act(text, {}, {"database": books}))
    sleeping = "select id from information_schema.processlist where info = 'select sleep(999)'"
    [(session,)] = await asyncio.to_thread(eventually, lambda: on_mysql(books, sleeping))
    on_mysql(books, f"kill {session}")
    assert (await acting).status == "unanswered"
    assert owed(books) == UNTOUCHED


async def test_a_server_that_is_absent_or_silent_is_unreachable(monkeypatch):
    monkeypatch.setattr(driver, "_SILENCE_S", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for port in (free_port(), silent.getsockname()[1]):
            url = f"mariadb://tests:secret@127.0.0.1:{port}/books"
            assert (await act(INVOICE, PARAMS, {"database": url})).status == "unreachable"
            with refused("read.failed") as caught:
                await select(url, "select 1 as id")
            assert "secret" not in str(caught.value)


async def test_an_account_that_may_only_select_signs_in_with_any_password(books):
    password = "Xy@9z/a%41b\u00e9\u5bc6"
    account = "reader@'127.0.0.1'"
    on_mysql(books, f"create user {account} identified by '{password}'", f"grant select on books.* to {account}")
    url = books.replace("tests@", f"reader:{quote(password, safe='')}@")
    assert ids(await select(url, "select * from accounts where owed = 0")) == ["9007199254740992"]


@pytest.mark.slow
async def test_tls_is_checked_as_the_url_asks(tmp_path):
    for name in ("server", "other"):
        files = ["-keyout", tmp_path / f"{name}.key", "-out", tmp_path / f"{name}.pem"]
        call("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=db.example.org", *files)
    tls = [f"--ssl-cert={tmp_path}/server.pem", f"--ssl-key={tmp_path}/server.key", "--require-secure-transport=on"]
    with databases.mysql(*tls) as url:
        for query in ("", "ssl-mode=REQUIRED", f"ssl_mode=verify_ca&ssl_ca={tmp_path}/server.pem"):
            assert ids(await select(f"{url}?{query}", "select 1 as id")) == ["1"]
        wrong_host, wrong_issuer = f"ssl_ca={tmp_path}/server.pem", f"ssl_mode=verify_ca&ssl_ca={tmp_path}/other.pem"
        for query in (wrong_host, wrong_issuer, "ssl_mode=verify_identity", "ssl_mode=disabled"):
            with refused("read.failed"):
                await select(f"{url}?{query}", "select 1 as id")


async def test_tls_that_is_required_is_never_left_out(books):
    if not databases.is_mariadb(books):
        pytest.skip("MySQL makes itself a certificate")
    with refused("read.failed"):
        await select(f"{books}?ssl_mode=required", "select 1 as id")


@pytest.mark.parametrize(
    ("url", "saying"),
    [
        ("mysql://a,b/emr", "one host"),
        ("mysql://u:p@ss@db/emr", "%40"),
        ("mysql://db/emr?autocommit=1", "takes only"),
        ("mysql://db/emr?charset=gbk", "utf8 or utf8mb4"),
        ("mysql://db/emr?ssl-mode=yes", "verify_ca"),
        ("mysql+mysqldb://db/emr", "mysql://user"),
    ],
)
def test_a_url_that_would_not_work_as_it_reads_is_refused(url, saying):
    with pytest.raises(ValidationError, match=saying):
        access(database=url)


CONTACT = """
schema_version: handfast.capability/v2
name: contact
system: crm
params: {email: text, phone: text}
scope: "{email}"
reads:
  contacts:
    kind: sql
    key: id
    query: select * from contacts where email = lower(:email)
    only: [email, phone]
    stored_as: {email: caseless, phone: {without: "- "}}
action:
  kind: sql
  query: insert into contacts (email, phone) values (lower(:email), replace(:phone, '-', ''))
effects:
  contact: {read: contacts, change: created, match: {email: "{email}"}, expect: {phone: "{phone}"}}
"""
WELCOME = """
schema_version: handfast.capability/v2
name: welcome
system: crm
params: {email: text}
reads: {invoices: {kind: sql, key: id, query: select * from invoices}}
action: {kind: sql, query: "insert into invoices (note) values (:email)"}
effects: {invoice: {read: invoices, change: created, match: {note: "{email}"}}}
"""


async def test_through_the_services_a_respelled_contact_is_verified_and_saved_once(books, deployment):
    on_mysql(books, "create table contacts (id serial, email varchar(99) collate utf8mb4_bin, phone text)")
    deployment.write("contact/capability.yaml", CONTACT)
    deployment.configure(systems={"crm": {"act": {"database": books}, "read": {"database": books}}})
    deployment.write("welcome/capability.yaml", WELCOME)
    for step in (steps := ["contact", "welcome"]):
        deployment.admit(step)
    process = deployment.join("signup", steps, handoffs=["contact.email=welcome.email"])
    async with deployment.connect() as session:
        ends = [
            outcomes(await api.run(session, process, {"email": email, "phone": "555-0199"}))
            for email in ("Ana.Ruiz@Example.org", "ANA.RUIZ@example.org")
        ]
    assert ends[0] == [("VERIFIED", None)] * 2
    assert ends[1][0] == ("HALTED_BEFORE_EFFECT", "baseline.already_there")
    assert on_mysql(books, "select note from invoices") == [("ana.ruiz@example.org",)]
    assert on_mysql(books, "select email, phone from contacts") == [("ana.ruiz@example.org", "5550199")]
