"""The work order of docs/examples, as a careful author would write it for a workflow engine.

Each step reads, saves only if its record is not there, and reads it back. A failure is raised, for the engine to
retry. A refusal is returned, since a retry would not help.
"""

import asyncio
import json
import os
import sys
from collections import defaultdict
from functools import cache

import httpx

REQUEST_TIMEOUT_S = 30  # As a capability's `timeout`.

_customers_turn = defaultdict(asyncio.Lock)  # There is one worker, so this does what a `scope` does.
# As many as Handfast reads at once. Left to queue in httpx's pool, a thousand requests cost their square.
_connections = defaultdict(lambda: asyncio.Semaphore(16))


async def process(step, order):
    """`step(function, *arguments)` runs a function durably."""
    if not (account := await step(look_up_account, order)):
        return "stopped at account"
    if not (customer := await step(find_or_create_customer, order, account)):
        return "stopped at customer"
    for task in order["tasks"]:
        if not await step(open_ticket, order, account, customer, task):
            return "stopped at ticket"
    if order["billable"] and not await step(send_invoice, order, customer):
        return "stopped at invoice"
    return "completed"


async def look_up_account(order):
    found = await _read(_billing(), "/accounts/", {"number": order["account_no"]})
    return found[0] if found else None


async def find_or_create_customer(order, account):
    fields = {"account": account["id"], "email": order["email"], "name": order["name"]}
    async with _customers_turn[order["email"]]:
        return await _save_once(_billing(), "/customers/", {"email": order["email"]}, ["account", "email"], fields)


async def open_ticket(order, account, customer, task):
    path, tag = f"/repos/service/{account['repository']}/issues", f"[{order['order_no']}]"
    text = {"title": f"{tag} {task['task']}", "body": f"For customer {customer['number']}"}
    search = {"q": tag, "state": "all", "type": "issues"}
    ticket = await _save_once(_tracker(), path, search, ["title"], text | {"assignees": [task["assignee"]]})
    return ticket and ticket["number"]


async def send_invoice(order, customer):
    fields = {name: order[name] for name in ("order_no", "plan", "amount")} | {"customer": customer["id"]}
    return await _save_once(_billing(), "/invoices/", {"order_no": order["order_no"]}, ["order_no"], fields)


STEPS = [look_up_account, find_or_create_customer, open_ticket, send_invoice]


async def _save_once(app, path, search, matched, fields):
    async def find():
        records = await _read(app, path, search)
        return [record for record in records if all(record[name] == fields[name] for name in matched)]

    if not (found := await find()):
        async with _connections[app]:
            reply = await app.post(path, json=fields)
        if reply.status_code in (400, 422):
            return None
        reply.raise_for_status()
        found = await find()
    return found[0]


async def _read(app, path, search):
    async with _connections[app]:
        found = (await app.get(path, params=search)).raise_for_status().json()
    return found if isinstance(found, list) else found["results"]


@cache
def _billing():
    return httpx.AsyncClient(base_url=os.environ["BILLING_URL"], timeout=REQUEST_TIMEOUT_S, trust_env=False)


@cache
def _tracker():
    url, token = f"{os.environ['GITEA_URL']}/api/v1", {"Authorization": f"token {os.environ['GITEA_WRITE_TOKEN']}"}
    return httpx.AsyncClient(base_url=url, headers=token, timeout=REQUEST_TIMEOUT_S, trust_env=False)


async def work_through(run):
    """Takes a job on standard input, and prints its outcomes. `run(id, order)` starts a workflow, or rejoins it."""
    job = json.loads(await asyncio.to_thread(sys.stdin.readline))
    pending, outcomes = iter(job["orders"]), {}

    async def lane():
        for order in pending:
            outcomes[order["order_no"]] = await run(job["prefix"] + order["order_no"], order)

    await asyncio.gather(*(lane() for _ in range(job["at_once"])))
    print(json.dumps(outcomes), flush=True)
