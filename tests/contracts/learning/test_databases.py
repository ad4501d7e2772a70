"""Checks learned from real databases, and then held against right saves and wrong ones."""

import json
import secrets
from datetime import UTC, datetime

import psycopg
import pytest

from tests.support.checks import access, refused
from tests.support.databases import on_mysql
from tests.support.learning import Student

SHOP = """
create table customers (id SERIAL, email varchar(80) unique, name text, owed decimal(12, 2), updated_at timestamp null);
create table products (id SERIAL, sku varchar(20) unique, price decimal(12, 2));
create table orders (
    id SERIAL, customer_id integer references customers (id), number varchar(20) unique, total decimal(12, 2),
    status varchar(20) default 'open', coupon text, created_at timestamp null
);
create table order_lines (id SERIAL, order_id integer, product_id integer, quantity integer);
create table refunds (id SERIAL, order_id integer, amount decimal(12, 2));
create table holds (id SERIAL, customer_id integer, reason text);
create table audit (customer_id integer, what varchar(40), at timestamp null);
create table sessions (id SERIAL, hits integer);
insert into customers (email, name, owed) values ('ana@example.org', 'Ana', 20.10), ('bo@example.org', 'Bo', 0),
    ('cy@example.org', 'Cy', 0.10);
insert into products (sku, price) values ('BOLT', 1.50), ('NUT', 0.25), ('GEAR', 12);
insert into sessions (hits) values (7)
"""
ORDER = """
params: {email: text, number: text, total: decimal, lines: [{sku: text, quantity: integer}]}
action:
  kind: sql
  query:
    - insert into orders (customer_id, number, total, created_at)
      select id, :number, :total, NOW from customers where email = :email
    - for_each: lines
      query: >
        insert into order_lines (order_id, product_id, quantity)
        select o.id, p.id, :item.quantity from orders o, products p where number = :number and sku = :item.sku
    - update customers set owed = owed + :total, updated_at = NOW where email = :email
    - insert into audit select id, 'ordered', NOW from customers where email = :email
"""


def order(number, email="bo@example.org", total="0.20", **lines):
    items = [{"sku": sku, "quantity": count} for sku, count in (lines or {"GEAR": 1}).items()]
    return {"email": email, "number": number, "total": total, "lines": items}


@pytest.fixture(params=["sqlite", *(pytest.param(make, marks=pytest.mark.slow) for make in ("postgresql", "mysql"))])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/app.db"
    server, name = request.getfixturevalue(request.param), f"learn_{secrets.token_hex(4)}"
    if request.param == "mysql":
        on_mysql(server, f"create database {name}")
    else:
        with psycopg.connect(server, autocommit=True) as link:
            link.execute(f"create database {name}")
    return f"{server.rpartition('/')[0]}/{name}"


@pytest.fixture
def lite(tmp_path):
    return f"sqlite:///{tmp_path}/app.db"


async def test_one_order_teaches_its_lines_its_balance_its_trail_and_the_tables_that_it_leaves_alone(url):
    shop = Student(url, SHOP)
    written = await shop.learn(
        ORDER, meanwhile="update sessions set hits = 8", **order("SO-1", "ana@example.org", "125.10", BOLT=4, NUT=6)
    )
    assert (written["scope"], written["identity"]) == ("{email}", {"customer": {"email": "{email}"}})
    assert set(written["reads"]) == {"customer", "orders", "order_lines", "refunds", "holds", "audit"}
    assert shop.is_unsure_of("`sessions`", "someone else") and shop.is_unsure_of("`status`", "constant")

    assert await shop.outcome(**order("SO-2")) == "confirmed"
    assert shop.sql("select id, customer_id from orders where number = 'SO-2'") == [
        (int(shop.facts["order_id"]), int(shop.facts["customer_id"]))
    ]
    assert await shop.outcome(**order("SO-2")) == "baseline.already_there"
    assert await shop.outcome(**order("SO-3", "nobody@example.org")) == "identity.not_found"
    assert await shop.outcome(**order("SO-4", "cy@example.org", BOLT=1, NUT=1, GEAR=9)) == "confirmed"
    elsewhere = "update customers set owed = 5 where name = 'Ana'; insert into holds (customer_id) values (1)"
    assert await shop.outcome(**order("SO-5"), meanwhile=elsewhere) == "confirmed"
    for number, fault in enumerate(
        [
            "update orders set total = 1 where number = 'THIS'",
            "update orders set status = 'void' where number = 'THIS'",
            "update orders set coupon = 'FREE' where number = 'THIS'",
            "update orders set customer_id = 1 where number = 'THIS'",
            "update orders set total = 9 where number = 'SO-2'",
            "update order_lines set quantity = 2 where order_id = (select id from orders where number = 'THIS')",
            "update order_lines set product_id = 1 where order_id = (select id from orders where number = 'THIS')",
            "update customers set owed = owed + 0.01 where name = 'Bo'",
            "update customers set name = 'Bob' where id = 2",
            "insert into refunds (order_id, amount) select id, 5 from orders where number = 'SO-2'",
            "insert into holds (customer_id) values (2)",
            "insert into audit values (2, 'ordered', NOW)",
        ]
    ):
        ended = await shop.outcome(**order(f"F-{number}"), meanwhile=fault.replace("THIS", f"F-{number}"))
        assert ended.startswith("check."), fault


async def test_two_parameters_with_one_value_are_told_apart_by_a_second_sample(lite):
    app = Student(lite, "create table parcels (id SERIAL, code text unique, a integer, b integer, tier text)")
    action = """
    params: {code: text, width: integer, height: integer}
    action:
      kind: sql
      query: insert into parcels values (null, :code, :height, :width, iif(:width > 50, 'big', 'small'))
    """
    await app.learn(action, code="P-1", width=30, height=30)
    assert app.is_unsure_of("`width`", "`height`", "one value") and "# Unsure: " in app.text
    written = await app.learn(code="P-2", width=60, height=20)
    assert written["scope"] == "{code}"
    assert written["effects"]["parcel"]["expect"] == {"a": "{height}", "b": "{width}"}
    assert written["effects"]["parcel"]["assigned"] == ["tier"]
    assert not app.is_unsure_of("one value") and app.text.count("drafted this check") == 1
    assert await app.outcome(code="P-3", width=1, height=2) == "confirmed"
    assert await app.outcome(code="P-4", width=1, height=2, meanwhile="update parcels set a = 1") == "check.wrong"


@pytest.mark.parametrize(
    "query",
    [
        "update members set phone = replace(:phone, '-', '') where email = lower(:email)",
        "insert into leads (email, phone) values (lower(:email), replace(:phone, '-', ''))",
    ],
)
async def test_a_sample_that_needed_no_tidying_keeps_the_rules_of_an_earlier_one(lite, query):
    app = Student(
        lite,
        "create table members (id SERIAL, email text unique, phone text);"
        "create table leads (id SERIAL, email text unique, phone text);"
        "insert into members (email) values ('ana@example.org'), ('bo@example.org'), ('cy@example.org')",
    )
    action = f'params: {{email: text, phone: text}}\naction: {{kind: sql, query: "{query}"}}'
    first = await app.learn(action, email="Ana@Example.org", phone="555-0101")
    second = await app.learn(email="bo@example.org", phone="5550102")
    assert second["reads"] == first["reads"]
    assert await app.outcome(email="CY@example.org", phone="555-0103") == "confirmed"
    assert await app.outcome(email="CY@example.org", phone="555-0103") == "baseline.already_there"


async def test_a_new_record_that_only_the_system_names_offers_its_facts_beside_a_balance(lite):
    app = Student(lite, SHOP)
    action = """
    params: {email: text, total: decimal}
    action:
      kind: sql
      query:
        - insert into orders (customer_id, number, total)
          select id, 'SO-' || abs(random()), :total from customers where email = :email
        - update customers set owed = owed + :total where email = :email
    """
    await app.learn(action, email="ana@example.org", total="12.50")
    assert await app.outcome(email="bo@example.org", total="7.25") == "confirmed"
    ordered = app.sql("select id, number from orders where customer_id = 2")
    assert ordered == [(int(app.facts["order_id"]), app.facts["order_number"])]


async def test_a_parameter_that_no_record_holds_is_named_and_someone_elses_write_is_unlearned(lite):
    app = Student(lite, SHOP)
    action = """
    params: {email: text, number: text, memo: text}
    action:
      kind: sql
      query: insert into orders (customer_id, number) select id, :number from customers where email = :email
    """
    theirs = "insert into holds (customer_id, reason) values (1, 'late');"
    theirs += "insert into orders (customer_id, number) values (1, 'X-9')"
    written = await app.learn(action, meanwhile=theirs, email="ana@example.org", number="SO-1", memo="by hand")
    assert app.is_unsure_of("`memo`", "would pass") and app.is_unsure_of("`hold`", "someone else")
    assert app.is_unsure_of("`orders`", "someone else") and set(written["effects"]) == {"order", "hold"}
    written = await app.learn(email="bo@example.org", number="SO-2", memo="by post")
    assert set(written["effects"]) == {"order"}
    assert await app.outcome(email="ana@example.org", number="SO-3", memo="x") == "confirmed"


async def test_a_transfer_moves_two_balances_so_it_gets_no_scope_and_may_be_repeated(url):
    bank = Student(
        url,
        """create table accounts (id SERIAL, number varchar(20) unique, balance_cents integer);
        create table entries (id SERIAL, account_id integer, amount decimal(12, 2));
        insert into accounts (number, balance_cents) values ('A-100', 50000), ('A-200', 700), ('A-300', 0)""",
    )
    action = """
    params: {payer: text, payee: text, amount: decimal}
    action:
      kind: sql
      query:
        - update accounts set balance_cents = balance_cents - round(:amount * 100.0) where number = :payer
        - update accounts set balance_cents = balance_cents + round(:amount * 100.0) where number = :payee
        - insert into entries (account_id, amount) select id, :amount from accounts where number = :payee
    """
    written = await bank.learn(action, payer="A-100", payee="A-200", amount="12.50")
    assert "scope" not in written and bank.is_unsure_of("no `scope`")
    again = {"payer": "A-200", "payee": "A-300", "amount": "0.07"}
    assert [await bank.outcome(**again) for _ in range(2)] == ["confirmed"] * 2
    for fault in (
        "update accounts set balance_cents = balance_cents + 1 where number = 'A-300'",
        "update accounts set balance_cents = balance_cents + 7 where number = 'A-200'",
        "insert into entries (account_id, amount) values (3, 0.07)",
    ):
        assert (await bank.outcome(**again, meanwhile=fault)).startswith("check."), fault


async def test_an_update_and_a_delete(lite):
    app = Student(lite, SHOP + "; insert into holds (customer_id, reason) values (1, 'late'), (2, 'late'), (3, 'lost')")
    action = """
    params: {email: text, name: text}
    action:
      kind: sql
      query:
        - update customers set name = :name, updated_at = NOW where email = lower(:email)
        - delete from holds where customer_id = (select id from customers where email = lower(:email))
    """
    written = await app.learn(action, email="Ana@Example.org", name="Ana Ruiz")
    assert [effect["change"] for effect in written["effects"].values()] == ["updated", "deleted"]
    assert await app.outcome(email="BO@example.org", name="Bo Li") == "confirmed"
    assert await app.outcome(email="bo@example.org", name="Bo Lee") == "baseline.no_target"
    wrong = "update customers set owed = 1 where id = 3"
    assert await app.outcome(email="cy@example.org", name="Cy Ng", meanwhile=wrong) == "check.changed"


async def test_a_recent_time_that_the_save_left_alone_stays_checked_unless_it_is_too_coarse_to_tell(lite):
    today = datetime.now(UTC).date()
    app = Student(
        lite,
        f"""create table members (id SERIAL, card text unique, phone text, updated_at text, modified_on text);
        insert into members values (1, 'C-1', '555', strftime('%Y-%m-%d %H:%M:07', 'now', '-1 hour'), '{today}'),
            (2, 'C-2', '556', null, '2020-01-01'), (3, 'C-3', '557', null, '2020-01-01')""",
    )
    action = f"""
    params: {{card: text, phone: text}}
    action: {{kind: sql, query: "update members set phone = :phone, modified_on = '{today}' where card = :card"}}
    """
    written = await app.learn(action, card="C-1", phone="0777")
    assert written["effects"]["member_updated"]["assigned"] == ["modified_on"]
    assert app.is_unsure_of("`modified_on`", "may not set it")
    assert await app.outcome(card="C-2", phone="0888") == "confirmed"
    stray = "update members set updated_at = NOW where id = 3"
    assert await app.outcome(card="C-3", phone="0999", meanwhile=stray) == "check.changed"


@pytest.mark.parametrize(("member", "samples"), [("card", ["C-1", "C-2"]), ("member_id", [1, 2])])
async def test_counters_and_clocks_are_not_tied_because_they_agreed_in_every_sample(lite, member, samples):
    app = Student(
        lite,
        """create table members (id SERIAL, card text unique);
        create table fines (id SERIAL, member_id integer, number text unique, created_at text);
        create table audit (id SERIAL, fine_id integer, at text);
        insert into members values (1, 'C-1'), (2, 'C-2')""",
    )
    param, column = {"card": ("text", "card"), "member_id": ("integer", "id")}[member]
    action = f"""
    params: {{{member}: {param}, number: text}}
    action:
      kind: sql
      query:
        - insert into fines (member_id, number) select id, :number from members where {column} = :{member}
        - insert into audit (fine_id) values (last_insert_rowid())
    """

    def stamped(first, second):
        return (
            f"update fines set created_at = strftime('%Y-%m-%d %H:%M:{first}', 'now') where created_at is null;"
            f"update audit set at = (select substr(created_at, 1, 17) || '{second}' from fines where id = fine_id)"
            " where at is null"
        )

    first, second = ({member: value} for value in samples)
    await app.learn(action, meanwhile=stamped(11, 11), number="F-1", **first)
    await app.learn(meanwhile=stamped(25, 25), number="F-2", **second)
    assert await app.outcome(meanwhile=stamped(41, 42), number="F-3", **first) == "confirmed"
    app.sql("insert into audit values (50, null, 'long ago')")
    assert await app.outcome(meanwhile=stamped(51, 51), number="F-4", **first) == "confirmed"
    misplaced = f"{stamped(55, 55)}; update fines set member_id = 2 where number = 'F-5'"
    assert await app.outcome(meanwhile=misplaced, number="F-5", **first) == "check.missing"


async def test_links_are_found_with_neither_a_foreign_key_nor_a_telling_name(lite):
    app = Student(
        lite,
        """create table people (id SERIAL, mrn text);
        create table visits (id SERIAL, who integer, ticket text, token text);
        create table history (id SERIAL, entity text, entity_id integer);
        create table log (id SERIAL, line text);
        insert into people (mrn) values ('00123'), ('00456')""",
    )
    action = """
    params: {mrn: text, ticket_no: text}
    action:
      kind: sql
      query:
        - insert into visits select null, id, :ticket_no, hex(randomblob(8)) from people where mrn = :mrn
        - insert into history values (null, 'visit', last_insert_rowid())
        - insert into log values (null, 'Opened ' || :ticket_no)
    """
    written = await app.learn(action, mrn="00456", ticket_no="T-1")
    assert set(written["reads"]) == {"people", "visits", "history", "log"} and app.is_unsure_of("`who`", "`people`")
    assert app.sql("select token from visits")[0][0] not in app.text
    assert await app.outcome(mrn="00123", ticket_no="T-2") == "confirmed"
    for at, fault in enumerate(["delete from log", "update visits set who = 2", "update history set entity = 'x'"]):
        assert (await app.outcome(mrn="00123", ticket_no=f"F-{at}", meanwhile=fault)).startswith("check."), fault


async def test_stock_that_each_item_takes_is_checked_for_each(lite):
    app = Student(
        lite,
        """create table stock (sku text primary key, on_hand integer);
        create table picks (id SERIAL, ref text unique);
        insert into stock values ('BOLT', 100), ('NUT', 50), ('GEAR', 9)""",
    )
    action = """
    params: {ref: text, lines: [{sku: text, count: integer}]}
    action:
      kind: sql
      query:
        - insert into picks values (null, :ref)
        - {for_each: lines, query: "update stock set on_hand = on_hand - :item.count where sku = :item.sku"}
    """
    written = await app.learn(action, ref="P-1", lines=[{"sku": "BOLT", "count": 4}, {"sku": "NUT", "count": 6}])
    assert "scope" not in written
    gear = [{"sku": "GEAR", "count": 2}]
    assert await app.outcome(ref="P-2", lines=gear) == "confirmed"
    assert (
        await app.outcome(ref="P-3", lines=gear, meanwhile="update stock set on_hand = 0 where sku = 'GEAR'")
        == "check.wrong"
    )


async def test_a_save_that_changes_nothing_of_its_own_teaches_nothing(lite):
    app = Student(lite, SHOP)
    action = 'params: {email: text}\naction: {kind: sql, query: "delete from customers where email = :email"}'
    with refused("learn.no_change", "`sessions`"):
        await app.learn(action, meanwhile="update sessions set hits = 9", email="nobody@example.org")


async def test_a_total_that_the_app_computes_is_held_to_its_lines_and_moves_the_balance(url):
    books = Student(
        url,
        """create table accounts (id SERIAL, code varchar(20) unique, balance double precision, version integer);
        create table invoices (id SERIAL, account_id integer, ref varchar(20) unique, total double precision);
        create table invoice_lines (id SERIAL, invoice_id integer, sku text, qty integer, price double precision);
        insert into accounts (code, balance, version) values ('ACME', 100.5, 1), ('BETA', 0.1, 4)""",
    )
    action = """
    params: {account: text, ref: text, lines: [{sku: text, qty: integer, price: decimal}]}
    action:
      kind: sql
      query:
        - insert into invoices (account_id, ref) select id, :ref from accounts where code = :account
        - for_each: lines
          query: insert into invoice_lines (invoice_id, sku, qty, price)
            select id, :item.sku, :item.qty, :item.price from invoices where ref = :ref
        - update invoices set total = (select sum(qty * price) from invoice_lines where invoice_id = invoices.id)
          where ref = :ref
        - update accounts set balance = balance + (select total from invoices where ref = :ref), version = version + 1
          where code = :account
    """
    lines = [{"sku": "A-1", "qty": 2, "price": "10.10"}, {"sku": "B-2", "qty": 3, "price": "4.25"}]
    await books.learn(action, account="ACME", ref="PO-1", lines=lines)
    inexact = {"account": "BETA", "lines": [{"sku": "C", "qty": 7, "price": "0.70"}]}
    assert await books.outcome(ref="PO-2", **inexact) == "confirmed"
    padded = "update invoices set total = total + 1 where ref = 'PO-3'; update accounts set balance = balance + 1"
    assert await books.outcome(ref="PO-3", **inexact, meanwhile=padded) == "check.wrong"


SHAPES = {
    "a record with no owner, and values that are stored in another spelling": (
        "create table contacts (id SERIAL, email text unique, phone text, vip int default 0, seen text, made int)",
        "{email: text, phone: optional text, vip: boolean, seen: datetime}",
        ["insert into contacts values (null, lower(:email), :phone, :vip, datetime(:seen), strftime('%s'))"],
        {"email": "Ana@X.org", "vip": True, "seen": "2026-03-04T09:30:00-05:00"},
        {"email": "BO@X.org", "phone": "555", "vip": False, "seen": "2026-07-04T09:30:00Z"},
        "update contacts set vip = 1",
    ),
    "a change of state with its history, under awkward names and small ids": (
        """create table "order" (OrderID integer primary key, Status text, TrackingNo text);
        create table OrderHistory (ID integer primary key, OrderID integer, OldStatus text, At text);
        insert into "order" values (1, 'open', null), (2, 'paid', null)""",
        "{order_id: integer, tracking: text}",
        [
            'insert into OrderHistory select null, OrderID, Status, NOW from "order" where OrderID = :order_id',
            "update \"order\" set Status = 'shipped', TrackingNo = :tracking where OrderID = :order_id",
        ],
        {"order_id": 1, "tracking": "ZX123"},
        {"order_id": 2, "tracking": "ZX124"},
        "update OrderHistory set OldStatus = 'lost'",
    ),
    "a balance that starts at 0": (
        """create table members (id text primary key, card text unique);
        create table wallets (member_id text primary key, balance text);
        create table topups (id SERIAL, member_id text, amount text, key text unique, balance_after text);
        insert into members values ('9f1c', 'C-1'), ('77aa', 'C-2');
        insert into wallets values ('9f1c', '0.00'), ('77aa', '5.00')""",
        "{card: text, amount: decimal, receipt: text}",
        [
            "update wallets set balance = balance + :amount "
            "where member_id = (select id from members where card = :card)",
            "insert into topups select null, id, :amount, :receipt, balance from members, wallets "
            "where member_id = id and card = :card",
        ],
        {"card": "C-1", "amount": "12.50", "receipt": "R-1"},
        {"card": "C-2", "amount": "3", "receipt": "R-2"},
        "update wallets set balance = '3'",
    ),
    "a record that is named within its owner": (
        """create table patients (id SERIAL, mrn text unique);
        create table invoices (id SERIAL, patient_id integer, number text, paid real);
        create table payments (id SERIAL, invoice_id integer, amount real);
        insert into patients values (1, '00123'), (2, '00456');
        insert into invoices values (1, 1, 'I-1', 0), (2, 2, 'I-1', 10), (3, 1, 'I-2', 0)""",
        "{mrn: text, invoice: text, amount: decimal}",
        [
            "insert into payments select null, i.id, :amount from invoices i, patients p "
            "where p.id = patient_id and mrn = :mrn and number = :invoice",
            "update invoices set paid = paid + :amount where id = (select invoice_id from payments order by id desc)",
        ],
        {"mrn": "00456", "invoice": "I-1", "amount": "25.50"},
        {"mrn": "00123", "invoice": "I-1", "amount": "3"},
        "update invoices set paid = 3 where id = 3",
    ),
    "a delete with what belongs to it": (
        """create table users (id SERIAL, email text unique);
        create table notes (id SERIAL, user_id integer, body text);
        insert into users values (1, 'a@x.org'), (2, 'b@x.org');
        insert into notes values (1, 1, 'x'), (2, 1, 'y'), (3, 2, 'z'), (4, 2, 'w')""",
        "{email: text}",
        [
            "delete from notes where user_id = (select id from users where email = :email)",
            "delete from users where email = :email",
        ],
        {"email": "a@x.org"},
        {"email": "b@x.org"},
        "insert into notes values (3, 2, 'z')",
    ),
    "a change to the field that picks the record": (
        "create table users (id SERIAL, email text unique); insert into users values (1, 'a@x.org'), (2, 'b@x.org')",
        "{email: text, new_email: text}",
        ["update users set email = :new_email where email = :email"],
        {"email": "a@x.org", "new_email": "c@x.org"},
        {"email": "b@x.org", "new_email": "d@x.org"},
        "update users set email = 'e@x.org' where id = 2",
    ),
}


@pytest.mark.parametrize("goes_wrong", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
async def test_a_check_learned_on_one_record_serves_another(lite, shape, goes_wrong):
    script, params, statements, sample, other, fault = SHAPES[shape]
    app = Student(lite, script)
    await app.learn(f"params: {params}\naction: {json.dumps({'kind': 'sql', 'query': statements})}", **sample)
    ended = await app.outcome(**other, meanwhile=fault if goes_wrong else "")
    assert ended.startswith("check.") if goes_wrong else ended == "confirmed"


async def test_the_authors_scope_stays_and_is_questioned_if_the_reads_reach_beyond_it(lite):
    app = Student(lite, SHOP)
    written = await app.learn(f'{ORDER}scope: "{{number}}"', **order("SO-1", total="12.50", BOLT=4, NUT=6))
    assert written["scope"] == "{number}" and app.is_unsure_of("this `scope`")


@pytest.mark.slow
@pytest.mark.parametrize("url", ["postgresql"], indirect=True)
async def test_other_schemas_partitions_uuids_and_a_table_that_may_not_be_read(url):
    reader = url.rpartition("/")[2]
    app = Student(
        url,
        f"""create schema "Sales";
        create table people (id uuid primary key default gen_random_uuid(), email text unique);
        create table "Sales".orders (
            id uuid default gen_random_uuid(), buyer uuid references people, no text, extra jsonb, primary key (id, no)
        ) partition by hash (no);
        create table "Sales".orders_0 partition of "Sales".orders for values with (modulus 1, remainder 0);
        create table wages (id SERIAL); insert into people (email) values ('a@x.org'), ('b@x.org');
        create role {reader} login; grant usage on schema "Sales" to {reader};
        grant select on people, "Sales".orders to {reader}""",
    )
    app.access = access(database=url.replace("tests@", f"{reader}@"))
    action = """
    params: {email: text, no: text, note: text}
    action:
      kind: sql
      query: insert into "Sales".orders (buyer, no, extra)
        select id, :no, jsonb_build_object('note', cast(:note as text)) from people where email = :email
    """
    written = await app.learn(action, email="a@x.org", no="N-1", note="by the door")
    assert list(written["reads"]) == ["people", "Sales_orders"] and app.is_unsure_of("`wages`", "not looked at")
    assert await app.outcome(email="b@x.org", no="N-2", note="upstairs") == "confirmed"
    dropped = """update "Sales".orders set extra = '{}' where no = 'N-3'"""
    assert await app.outcome(email="b@x.org", no="N-3", note="upstairs", meanwhile=dropped) == "check.wrong"
