"""A batch as the log keeps it: a signed event, the list of its rows' runs, and an encrypted copy of the file."""

from collections.abc import Collection, Sequence
from functools import partial

from pydantic import ValidationError

from handfast.contracts.encoding import Model, digest_of, sha256
from handfast.contracts.keys import derive, seal_to
from handfast.contracts.process.plan import Plan
from handfast.contracts.refusal import Reason, Refusal
from handfast.contracts.trust import Role
from handfast.contracts.values.params import JsonText
from handfast.events.log.bodies import Batched, PlanLogged
from handfast.events.log.signing import Event, verify
from handfast.events.run.sealing import RunKeys, Secret, unreadable
from handfast.operations.runs.inputs import Fingerprint
from handfast.operations.runs.requests import Person, acting_as
from handfast.operations.session import Client
from handfast.operations.worklist.table import BadRow, Member, Row, Table
from handfast.services.nats.batches import shares_of, stored_keys
from handfast.services.runtime.holders import hidden_from
from handfast.services.runtime.node import Node
from handfast.services.runtime.retry import retry_forever, retry_until_timeout


class _StoredRow(Model):
    members: tuple[Member, ...]
    key: str
    params: dict[str, str | None]
    texts: dict[str, str]
    json_texts: tuple[str, ...]
    content: Fingerprint


class _Contents(Model):
    name: str
    headings: list[str]
    used: list[int]
    rows: list[_StoredRow]
    bad_rows: list[tuple[int, list[Reason], list[str]]]
    hidden_rows: list[int]


def batch_id(client: Client, plan: Plan, table: Table) -> str:
    """The same for the same rows in the same places, whatever the file is called."""
    rows = [[[member.number for member in row.members], row.key, row.content.digest] for row in table.rows]
    bad = [[row.number, *map(_storable, row.cells)] for row in table.bad_rows]
    return derive(client.keys.run_keys_secret, "batch", plan.work_digest, digest_of([rows, bad])).hex()[:32]


def name_tag(client: Client, table: Table) -> str:
    return derive(client.keys.run_keys_secret, "batch name", _storable(table.name)).hex()


def replaced_by(event: Event[Batched], events: Sequence[Event[Batched]]) -> str | None:
    later = (other.body for other in events if other.seq > event.seq)
    return next((other.batch for other in later if event.body.batch in other.replaces), None)


async def store_contents(
    node: Node, batch: str, plan: Plan, table: Table, erased: Collection[int]
) -> tuple[str, int, str]:
    """Its digest, and its keys' place and digest. People can open it, and this submitter. Erased rows are left out."""
    contents = _Contents(
        name=_storable(table.name),
        headings=list(map(_storable, table.headings)),
        used=sorted(table.used),
        rows=[_stored(row) for row in table.rows if row.number not in erased],
        bad_rows=[
            (row.number, [problem.reason for problem in row.problems], list(map(_storable, row.cells)))
            for row in table.bad_rows
            if row.number not in erased
        ],
        hidden_rows=table.hidden_rows,
    )
    secret, trusted = Secret.generate(), node.keys.trust().keys
    submitter = node.ledger.trust.keys[node.signer(Role.SUBMITTER).id].holder
    readers = {
        name: seal_to(key.encryption_key, secret.key)
        for name, key in trusted.items()
        if name not in node.ledger.withdrawn
        and (key.role == Role.PERSON or (key.role, key.holder) == (Role.SUBMITTER, submitter))
        and all(key.serves(step.interface.system) for step in plan.steps.values())
    }
    keys, data = RunKeys(run=readers, steps={}).model_dump_json().encode(), contents.model_dump_json().encode()
    keys_at = await retry_forever(partial(node.store.put_keys, batch, keys))
    return await store_blob(node, secret.encrypt(data)), keys_at, sha256(keys)


async def store_blob(node: Node, data: bytes) -> str:
    await retry_forever(partial(node.store.put_blob, digest := sha256(data), data))
    return digest


async def open_contents(node: Node, event: Event[Batched], role: Role, person: Person = None) -> Table:
    """With the person's key or else this host's key of the role. It refuses if that was not given a copy."""
    body = event.body
    keys = await stored_keys(node, event)
    data = await retry_until_timeout(partial(node.store.get_blob, body.contents)) if keys else None
    if not keys and event.seq <= node.ledger.archived_through:
        cause = f"The log's copy of the file of batch {body.batch} is archived."
        raise Refusal("values.archived", cause, "Give the file again: that repeats nothing.")
    if not keys or not data or sha256(data) != body.contents:
        cause = f"The log's copy of the file of batch {body.batch} is erased or lost."
        raise Refusal("values.erased", cause, "Give the file again: that repeats nothing.")
    if person:
        node, role = acting_as(node, person), Role.PERSON
    if role == Role.PERSON and not node.holds(keys):
        keys = keys.with_shares(await shares_of(node, event))
        if not node.holds(keys):
            systems = {step.interface.system for step in (await plan_of(node, event)).steps.values()}
            raise hidden_from(node.ledger, node.keys.signing(role).id, keys, sorted(systems), event.time)
    try:
        contents = _Contents.model_validate_json(keys.open(node.keys.opening(role)).decrypt(data))
    except ValidationError:
        raise unreadable() from None
    rows = [_restored(row) for row in contents.rows]
    bad = [BadRow(number, list(map(Refusal.of, reasons)), cells) for number, reasons, cells in contents.bad_rows]
    used = frozenset(contents.used)
    return Table(contents.name, contents.headings, used, rows, bad, contents.hidden_rows, body.keyed_by_content)


async def plan_of(node: Node, event: Event[Batched]) -> Plan:
    entry = await retry_until_timeout(partial(node.follower.entry_at, event.body.plan_at))
    logged = verify(entry, node.ledger.trust) if entry and not node.ledger.rejects(entry) else None
    if logged is None or not isinstance(logged.body, PlanLogged) or event.body.causes != (logged.digest,):
        cause = f"The log does not hold the plan that batch {event.body.batch} names."
        raise Refusal("batch.unreadable", cause, "Give the file again: that repeats nothing.")
    return logged.body.plan


def _stored(row: Row) -> _StoredRow:
    return _StoredRow(
        members=tuple(member._replace(cells=list(map(_storable, member.cells))) for member in row.members),
        key=row.key,
        params=row.params,
        texts=row.texts,
        json_texts=tuple(name for name, text in row.texts.items() if isinstance(text, JsonText)),
        content=row.content,
    )


def _restored(row: _StoredRow) -> Row:
    json_texts = {name: JsonText(row.texts[name]) for name in row.json_texts if name in row.texts}
    return Row(row.members, row.key, row.params | json_texts, row.texts | json_texts, row.content)


def _storable(text: str) -> str:
    """A file's name, or a bad row, can hold bytes that are no text."""
    return text.encode(errors="replace").decode()
