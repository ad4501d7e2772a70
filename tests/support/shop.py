"""A small REST app, and a process on it: look up, find or create, a line for each part, and an invoice if billable."""

import shutil
import threading
from collections import defaultdict

import yaml

from handfast import api
from tests.support.deployment import Deployment
from tests.support.web import Reply, Web

CAPABILITIES = {
    "account": """
        params: {account_no: text}
        scope: "account {account_no}"
        reads: {account: {kind: rest, key: id, path: /accounts, params: {number: "{account_no}"}}}
        identity: {account: {number: "{account_no}"}}
        facts: {account_id: account.id, tier: account.tier}
    """,
    "customer": """
        params: {email: text, name: text, account_id: integer}
        scope: "customer {email}"
        reads: {customers: {kind: rest, key: id, path: /customers, params: {email: "{email}"}}}
        action: {kind: http, path: /customers, json: {email: "{email}", name: "{name}", account: "{account_id}"}}
        effects:
          customer:
            read: customers
            change: created
            if_present: use
            match: {email: "{email}"}
            expect: {name: "{name}", account: "{account_id}"}
            assigned: [number]
            facts: {customer_id: id, customer_no: number}
    """,
    "reserve": """
        params: {order_no: text, customer_id: integer, sku: text, count: integer}
        scope: "line {order_no} {sku}"
        reads: {lines: {kind: rest, key: id, path: /lines, params: {order: "{order_no}", sku: "{sku}"}}}
        action:
          kind: http
          path: /lines
          headers: {Idempotency-Key: "{step_key}"}
          json: {order: "{order_no}", customer: "{customer_id}", sku: "{sku}", count: "{count}"}
          refused: [422]
          busy: [429]
        effects:
          line:
            read: lines
            change: created
            match: {order: "{order_no}", sku: "{sku}"}
            expect: {customer: "{customer_id}", count: "{count}"}
            facts: {line_id: id}
    """,
    "invoice": """
        params: {order_no: text, customer_id: integer, amount: decimal}
        scope: "invoices {customer_id}"
        appears_within: 60
        reads: {invoices: {kind: rest, key: id, path: /invoices, params: {customer: "{customer_id}"}}}
        action:
          kind: http
          path: /invoices
          headers: {Idempotency-Key: "{step_key}"}
          json: {order: "{order_no}", customer: "{customer_id}", amount: "{amount}"}
          refused: [409, 422]
          busy: [429]
          accepted: [202]
        effects:
          invoice:
            read: invoices
            change: created
            match: {order: "{order_no}"}
            expect: {customer: "{customer_id}", amount: "{amount}"}
            assigned: [number]
            facts: {invoice_no: number}
    """,
}
SPEC = {
    "inputs": {"billable": "boolean", "parts": [{"sku": "text", "count": "integer"}]},
    "handoffs": [
        "account.account_id=customer.account_id",
        "customer.customer_id=reserve.customer_id",
        "customer.customer_id=invoice.customer_id",
    ],
    "when": {"invoice": {"billable": True}},
    "for_each": {"reserve": "parts"},
    "outputs": ["invoice.invoice_no", "customer.customer_no", "reserve.line_id"],
}


class ShopApp(Web):
    """Ground truth is `tables`. `meddle` may answer a request in its place, and can call `save` or `serve` itself."""

    def __init__(self):
        super().__init__(lambda request: self.meddle(request) or self.serve(request))
        self.meddle = lambda request: None
        self.tables = defaultdict(list)
        self._lock = threading.Lock()
        self.tables["accounts"] += [
            {"id": 1, "number": "A-1", "tier": "gold"},
            {"id": 2, "number": "A-2", "tier": None},
        ]

    def serve(self, request):
        table = request.path.strip("/")
        if request.method != "GET":
            return Reply(self.save(table, request.fields), 201)
        wanted = request.query.items()
        return Reply([row for row in self.tables[table] if all(str(row.get(name)) == text for name, text in wanted)])

    def save(self, table, fields):
        with self._lock:
            row_id = len(self.tables[table]) + 1
            self.tables[table].append(row := {"id": row_id, "number": f"{table[0].upper()}-{row_id:04}"} | fields)
        return row

    def saves(self, table):
        """The requests that asked for one, whatever came of them."""
        return [request for request in self.requests if (request.method, request.path) == ("POST", f"/{table}")]

    def answer_saves(self, table, *replies):
        """The next saves to a table get these replies, and store nothing. A function is called with the request."""
        queue = list(replies)

        def meddle(request):
            if (request.method, request.path) == ("POST", f"/{table}") and queue:
                return reply(request) if callable(reply := queue.pop(0)) else reply
            return None

        self.meddle = meddle


class Shop(Deployment):
    def __init__(self, folder, app):
        super().__init__(folder)
        self.app = app
        self.configure(systems={"shop": {"act": {"url": app.url}, "read": {"url": app.url}}})
        for name, text in CAPABILITIES.items():
            head = f"\n        schema_version: handfast.capability/v2\n        name: {name}\n        system: shop"
            self.write(f"{name}/capability.yaml", f"{head}\n        settle: 0.2{text}")
            self.admit(name)
        self.parent = self.define()

    def define(self, steps=tuple(CAPABILITIES), **changes):
        """Write `job.yaml` and its folder anew. None leaves a field out."""
        children = [{"name": name, "bundle": name, "envelope": f"admissions/{name}.json"} for name in steps]
        spec = {
            "schema_version": "handfast.process-contract/v1",
            "name": "job",
            "children": children,
            **SPEC,
            **changes,
        }
        written = yaml.safe_dump({name: value for name, value in spec.items() if value is not None}, sort_keys=False)
        shutil.rmtree(self.folder / "job", ignore_errors=True)
        return api.process_from_spec(self.write("job.yaml", written), self.folder / "job").path.parent

    def edit(self, step, old, new, **definition):
        path = self.folder / step / "capability.yaml"
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))
        self.admit(step)
        self.define(**definition)

    @staticmethod
    def params(**changes):
        parts = [{"sku": "bolt", "count": 4}, {"sku": "nut", "count": 2}]
        order = {"order_no": "SO-1", "parts": parts, "billable": True, "amount": "12.50"}
        return {"account_no": "A-1", "email": "kim@example.org", "name": "Kim", **order} | changes

    async def run(self, *, key=None, approval_mode=None, **changes) -> api.RunStatus:
        async with self.connect() as session:
            return await api.run(session, self.parent, self.params(**changes), key=key, approval_mode=approval_mode)

    async def receipt(self, run_id):
        """Its statement's predicate, once it is seen to verify."""
        folder = self.folder / "runs" / run_id
        async with self.connect() as session:
            await api.status(session, run_id, run_dir=folder)
        return api.verify(folder / "receipt.json", self.trust).predicate


def results(status):
    """How each step ended, in one word."""
    return {step.name: step.result or step.code or step.outcome for step in status.steps}
