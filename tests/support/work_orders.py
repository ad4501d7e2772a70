"""The apps of docs/examples/work-orders, orders to give them, and the truth from their own databases."""

import csv
import random
import re
import shlex
import subprocess
from collections import Counter, defaultdict
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import httpx
import psycopg

from tests.support import outside
from tests.support.outside.gitea import ADMIN, gitea

EXAMPLE = Path(__file__).parents[2] / "docs/examples/work-orders"
REPOSITORIES = {"A-TEST": "test"} | {f"A-{number}": f"site-{number}" for number in range(1, 6)}
ASSIGNEES = ["fitter", "electrician"]
TYPOS = ["account_no", "email", "assignee", "plan"]

_DJANGO = [
    "django==5.2.20",
    "djangorestframework==3.18.3",
    "psycopg==3.3.11",
    "psycopg-binary==3.3.11",
    "waitress==3.0.2",
]
_TASKS = ["Replace the pump", "Check the wiring", "Bleed the radiators", 'Fit a 3/4" valve', "Flush, then refill"]
_NAMES = ["Kim Lee", "Ana Peña", "Sam O'Neill", "Wei Zhang", "Noor & Sons"]

_CUSTOMERS = """
select email, account.number, name, customer.number
from billing_customer customer join billing_account account on account.id = account_id"""
_INVOICES = """
select order_no, customer.number, plan, amount, invoice.number
from billing_invoice invoice join billing_customer customer on customer.id = customer_id"""
_TICKETS = """
select issue.name, repository.name, content, assignee.name, issue.index
from issue join repository on repository.id = repo_id
left join issue_assignees on issue_id = issue.id left join "user" assignee on assignee.id = assignee_id"""


def documented_commands():
    script = re.search(r"```sh\n(.*?)```", (EXAMPLE / "README.md").read_text(), re.DOTALL)[1]
    return [shlex.split(line)[1:] for line in script.splitlines()]


def seeded_orders(count, seed):
    """Each has one to three tasks, and seven in ten are billable. A customer has three of them on average."""
    draw, orders = random.Random(seed), []
    for number in range(count):
        customer = draw.randrange(count // 3 + 1)
        tasks = draw.sample(_TASKS, draw.choice([1, 1, 2, 3]))
        orders.append(
            {
                "order_no": f"WO-{number + 100}",
                "account_no": f"A-{customer % 5 + 1}",
                "email": f"customer{customer}@example.org",
                "name": _NAMES[customer % len(_NAMES)],
                "tasks": [{"task": task, "assignee": draw.choice(ASSIGNEES)} for task in tasks],
                "billable": draw.random() < 0.7,
                "plan": draw.choice(["standard", "urgent"]),
                "amount": str(Decimal(draw.randrange(1000, 200_000)).scaleb(-2)),
            }
        )
    return orders


def mistyped(order, field):
    """The order with a slip that only an app can notice. One in `assignee` is in its last task."""
    if field == "assignee":
        *others, last = order["tasks"]
        return order | {"tasks": [*others, last | {"assignee": last["assignee"][:-1]}]}
    return order | {field: order[field].replace(".", ",") if field == "email" else order[field][1:]}


def write_worklist(path, orders):
    """With the headings of the example's own."""
    headings = (EXAMPLE / "orders.csv").read_text().splitlines()[0].split(",")
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(headings)
        for order in orders:
            for task in order["tasks"]:
                cells = order | task | {"billable": "yes" if order["billable"] else "no"}
                writer.writerow(cells[heading.lower().replace(" ", "_")] for heading in headings)


def read_results(path):
    """Each order's first row of the results file, by its number. `numbers` is what all of its rows gave back."""
    orders = {}
    with path.open(newline="", encoding="utf-8-sig") as file:
        for row in csv.DictReader(file):
            numbers = {"customer_no": row["customer.customer_no"], "invoice_no": row["invoice.invoice_no"] or None}
            order = orders.setdefault(row["Order No"], row | {"numbers": numbers | {"ticket_no": []}})
            order["numbers"]["ticket_no"].append(row["ticket.ticket_no"])
    return orders


class Truth:
    """Every record, under what should name only one. Its last field is the number that its app gave it."""

    def __init__(self, billing, tracker):
        self.customers = self._select(billing, _CUSTOMERS)
        self.invoices = self._select(billing, _INVOICES)
        self.tickets = self._select(tracker, _TICKETS)

    @staticmethod
    def _select(database, query):
        records = defaultdict(list)
        with psycopg.connect(database) as connection:
            for name, *fields in connection.execute(query):
                records[name].append(tuple(fields))
        return dict(records)

    def saved_twice(self):
        """The number of records too many, by table."""
        return Counter({name: sum(len(same) - 1 for same in table.values()) for name, table in vars(self).items()})

    def numbers(self, order):
        """What the process should give back. None unless each of the order's records is there once, and right."""

        def one(table, name, *fields):
            records = table.get(name, [])
            return records[0][-1] if [record[:-1] for record in records] == [fields] else None

        order_no, repository = order["order_no"], REPOSITORIES.get(order["account_no"])
        customer = one(self.customers, order["email"], order["account_no"], order["name"])
        tickets = [
            one(self.tickets, f"[{order_no}] {task['task']}", repository, f"For customer {customer}", task["assignee"])
            for task in order["tasks"]
        ]
        invoice = one(self.invoices, order_no, customer, order["plan"], Decimal(order["amount"]))
        if not (customer and all(tickets) and (invoice if order["billable"] else order_no not in self.invoices)):
            return None
        return {"customer_no": customer, "ticket_no": list(map(str, tickets)), "invoice_no": invoice}


@dataclass
class Apps:
    env: dict[str, str]  # What the example's deploy.yaml reads.
    databases: list[str]

    def truth(self):
        return Truth(*self.databases)


@contextmanager
def apps():
    """Both apps on one PostgreSQL, holding what the example's README expects."""
    python = outside.python_with(_DJANGO)
    with ExitStack() as stack:
        server = stack.enter_context(outside.postgresql())
        with psycopg.connect(server, autocommit=True) as connection:
            connection.execute("create database billing")
            connection.execute("create database tracker")
        databases = [server.removesuffix("postgres") + name for name in ("billing", "tracker")]
        argv = [python, outside.HERE / "billing_server.py", databases[0]]
        django = stack.enter_context(outside.running(*argv, stdout=subprocess.PIPE))
        tracker = stack.enter_context(gitea(databases[1]))
        billing = f"http://127.0.0.1:{int(django.stdout.readline())}"
        _fill_billing(billing)
        yield Apps({"BILLING_URL": billing, "GITEA_URL": tracker, **_fill_tracker(tracker)}, databases)


def _fill_billing(url):
    with httpx.Client(base_url=url, trust_env=False, timeout=120) as client:
        for number, repository in REPOSITORIES.items():
            client.post("/accounts/", json={"number": number, "repository": repository}).raise_for_status()
        client.post("/customers/", json={"account": 1, "email": "test@example.org", "name": "Test"}).raise_for_status()
        invoice = {"customer": 1, "order_no": "TEST", "plan": "standard", "amount": "1.00"}
        client.post("/invoices/", json=invoice).raise_for_status()


def _fill_tracker(url):
    """Returns the two tokens."""
    with httpx.Client(base_url=f"{url}/api/v1", auth=ADMIN, trust_env=False, timeout=120) as client:

        def post(path, **fields):
            return client.post(path, json=fields).raise_for_status().json()

        post("/orgs", username="service")
        units = {"units": ["repo.issues"], "permission": "write", "includes_all_repositories": True}
        team = post("/orgs/service/teams", name="crew", **units)
        for name in ASSIGNEES:
            post("/admin/users", username=name, email=f"{name}@example.org", password=ADMIN[1])
            client.put(f"/teams/{team['id']}/members/{name}").raise_for_status()
        for name in REPOSITORIES.values():
            post("/orgs/service/repos", name=name, private=True)
        post("/repos/service/test/issues", title="[TEST] Trial")
        return {
            f"GITEA_{right.upper()}_TOKEN": post(f"/users/{ADMIN[0]}/tokens", name=right, scopes=[f"{right}:issue"])[
                "sha1"
            ]
            for right in ("read", "write")
        }
