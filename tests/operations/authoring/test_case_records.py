"""Cases that set up and clean up their records. Ground truth is the database, or the shop's own tables."""

import sqlite3
from contextlib import closing

import pytest

from handfast import api
from tests.support.web import Reply

HEAD = """
    schema_version: handfast.capability/v2
    system: crm
    settle: 0
    scope: "{email}"
    reads: {contact: {kind: sql, key: id, query: "select * from contacts where email = :email"}}
    identity: {contact: {email: "{email}"}}
"""
RENAME = """
    name: rename
    params: {email: text, phone: text}
    action: {kind: sql, query: "update contacts set phone = :phone where id = :contact.id", refused: [IntegrityError]}
    effects: {phone: {read: contact, change: updated, match: {id: "{contact.id}"}, expect: {phone: "{phone}"}}}
"""
REMOVE = """
    name: remove
    params: {email: text}
    action: {kind: sql, query: "delete from contacts where id = :contact.id"}
    effects: {gone: {read: contact, change: deleted, match: {id: "{contact.id}"}}}
"""
CASES = """
    cases:
      - name: normal
        expect: verified
        params: {email: kim@example.org, phone: "555"}
        setup: &setup {kind: sql, query: "insert into contacts (email, phone) values (:email, '1')"}
        cleanup: &cleanup {kind: sql, query: "delete from contacts where email = :email"}
      - {name: long, expect: refused, params: {email: "{trial}", phone: "5550000"}, setup: *setup, cleanup: *cleanup}
"""
ANOTHER = "  - {name: other, expect: verified, params: {email: lee, phone: '7'}, setup: *setup, cleanup: *cleanup}"
BYSTANDER = [("pat@example.org", "2")]


@pytest.fixture
def crm(deployment):
    def sql(query):
        with closing(sqlite3.connect(deployment.folder / "crm.db")) as database, database:
            return database.execute(query).fetchall()

    sql("create table contacts (id integer primary key autoincrement, email unique, phone check (length(phone) < 5))")
    sql("insert into contacts (email, phone) values ('pat@example.org', '2')")
    access = {"database": "sqlite:///crm.db"}
    deployment.configure(systems={"crm": {"act": access, "read": access}})
    deployment.write("rename/capability.yaml", HEAD + RENAME)
    deployment.write("remove/capability.yaml", HEAD + REMOVE)
    deployment.sql, deployment.contacts = sql, lambda: sql("select email, phone from contacts")
    return deployment


async def qualify(deployment, step, cases, **options):
    async with deployment.connect() as session:
        here = deployment.folder
        return await api.qualify(
            session, here / step, deployment.write("cases.yaml", cases), here / "out.json", **options
        )


async def test_an_update_is_tried_three_times_and_so_is_a_save_that_the_database_refuses(crm):
    result = await qualify(crm, "rename", CASES)
    assert (result.refused_because, result.left_behind, crm.contacts()) == ((), (), BYSTANDER)
    assert [(trial.outcome, trial.code) for trial in result.trials] == [
        *[("VERIFIED", None)] * 3,
        *[("HALTED_BEFORE_EFFECT", "action.refused")] * 3,
    ]


async def test_an_error_of_the_database_that_is_not_listed_is_no_refusal(crm):
    crm.write("rename/capability.yaml", HEAD + RENAME.replace("IntegrityError", "DataError"))
    result = await qualify(crm, "rename", CASES)
    assert (result.admission_id, result.trials[-1].outcome) == (None, "RECONCILIATION_REQUIRED")
    assert "should have refused" in result.refused_because[0] and crm.contacts() == BYSTANDER


async def test_a_misplaced_save_reaches_a_record_that_is_there_and_what_injection_leaves_is_listed(crm):
    crm.sql("create table changes (id, email, phone)")
    crm.sql(
        "create trigger t after update on contacts begin insert into changes values (new.id, new.email, new.phone); end"
    )
    result = await qualify(crm, "rename", CASES + f"    {ANOTHER}\n", inject=True)
    left = {each.injected: each.values for each in result.left_behind}
    assert (result.refused_because, set(left)) == ((), {"altered.phone", "altered.contact.id", "misplaced"})
    assert left["altered.phone"]["phone"] == "556"
    ((misplaced,),) = crm.sql("select id from changes where email = 'lee' and phone = '555'")
    assert left["misplaced"] == {"phone": "555", "contact.id": str(misplaced)}


async def test_a_delete_is_tried_three_times_and_a_cleanup_that_fails_is_told(crm):
    cases = """
        cases:
          - name: normal
            expect: verified
            params: {email: kim@example.org}
            setup: {kind: sql, query: "insert into contacts (email) values (:email)"}
            cleanup: {kind: sql, query: "delete from notes where email = :email"}
          - {name: unknown, expect: halted, params: {email: nobody}}
    """
    result = await qualify(crm, "remove", cases)
    assert (result.refused_because, crm.contacts()) == ((), BYSTANDER)
    assert [each.values for each in result.left_behind] == [{"email": "kim@example.org"}] * 3
    assert "no such table: notes" in result.left_behind[0].note


async def test_a_setup_that_fails_ends_the_campaign_and_is_cleaned_up(crm):
    twice = CASES.replace("setup: &setup {", "setup: [&setup {").replace("""'1')"}""", """'1')"}, *setup]""")
    result = await qualify(crm, "rename", twice)
    assert (result.admission_id, result.trials, crm.contacts()) == (None, (), BYSTANDER)
    assert "normal could not be set up" in result.refused_because[0] and "UNIQUE" in result.refused_because[0]


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("where email = :email", "where email = :emial", r"case normal.*\{emial\}"),
        ("&cleanup {kind: sql,", "&cleanup {kind: browser,", "line 7.*cleanup"),
        ('&cleanup {kind: sql, query: "', '&cleanup {kind: http, path: "/', "needs `url`"),
        ('&cleanup {kind: sql, query: "', '&cleanup {kind: bundle, path: "', "There is no folder"),
    ],
)
async def test_a_mistake_is_refused_before_anything_is_set_up(crm, old, new, said):
    with pytest.raises(api.Refusal, match=said):
        await qualify(crm, "rename", CASES.replace(old, new))
    assert crm.sql("select seq from sqlite_sequence") == [(1,)]


async def test_another_capability_sets_up_a_record_whose_assigned_id_the_case_and_its_cleanup_use(shop):
    def meddle(request):
        if request.method == "DELETE":
            _, table, row_id = request.path.split("/")
            shop.app.tables[table][int(row_id) - 1]["deleted"] = True
            return Reply({})
        return Reply({}, 422) if request.method == "POST" and request.fields.get("count") == 0 else None

    shop.app.meddle = meddle
    cases = """
        cases:
          - name: normal
            expect: verified
            params: {order_no: "Q-{trial}", customer_id: "{customer_id}", sku: bolt, count: 1}
            setup: {kind: bundle, path: customer, params: {email: "{order_no}@example.org", name: Kim, account_id: 1}}
            cleanup:
              - {kind: http, method: DELETE, path: "/lines/{line_id}"}
              - {kind: http, method: DELETE, path: "/customers/{customer_id}"}
          - {name: none, expect: refused, params: {order_no: Q, customer_id: 1, sku: bolt, count: 0}}
    """
    result = await qualify(shop, "reserve", cases)
    lines, customers = shop.app.tables["lines"], shop.app.tables["customers"]
    assert (result.refused_because, result.left_behind) == ((), ())
    assert [(line["customer"], f"{line['order']}@example.org") for line in lines] == [
        (customer["id"], customer["email"]) for customer in customers
    ]
    assert [row.get("deleted") for row in lines + customers] == [True] * 6


@pytest.mark.no_settling
async def test_injection_lists_every_record_that_it_made(clinic):
    async with clinic.connect() as session:
        here = clinic.folder
        result = await api.qualify(
            session, here / "posting", here / "cases/posting.yaml", here / "out.json", inject=True
        )
    made = clinic.billing.sql("select reference from charges order by id")[3:]
    assert result.admission_id and len(made) > 3
    assert [each.values["referral_no"] for each in result.left_behind] == [row["reference"] for row in made]
