"""Capabilities, judgements, reads and actions with no broker between them."""

import textwrap
from contextlib import contextmanager
from pathlib import Path

import pytest

from handfast.contracts.capability.baseline import check_baseline, identify
from handfast.contracts.capability.definition import Capability
from handfast.contracts.capability.judge import judge
from handfast.contracts.documents import parse_yaml
from handfast.contracts.refusal import Refusal
from handfast.contracts.values.params import as_texts
from handfast.contracts.values.records import cell_of
from handfast.services.executor.sender import sender_for
from handfast.services.site.access import Access
from handfast.services.site.bundles import Bundle
from handfast.services.verifier import snapshots
from handfast.services.verifier.reads import Reads

PATIENCE_S = 120
ANY_ACTION = "action: {kind: http, path: /}\n"
_HEAD = "schema_version: handfast.capability/v1\nname: save\nsystem: app\n"


def source(text) -> str:
    text = textwrap.dedent(text) + "\n"
    return _HEAD + text + ("" if "action:" in text else ANY_ACTION)


def capability(text) -> Capability:
    return parse_yaml(Capability, source(text).encode(), "capability.yaml")


def bind(declared, **params):
    return declared.bindings(as_texts(params), "the-step-key")


@contextmanager
def refused(code, saying=""):
    with pytest.raises(Refusal) as caught:
        yield caught
    assert caught.value.code == code, caught.value
    assert saying in str(caught.value)


def snapshot(declared, records):
    tables = {name: read.table() for name, read in declared.reads.items()}
    for name, rows in records.items():
        for row in rows:
            tables[name].add(cell_of(row))
    return tables


def judged(declared, params, before, after):
    """Judge as the verifier does. `after` lists only the reads that changed."""
    bindings, baseline = bind(declared, **params), snapshot(declared, before)
    for name, match in declared.identity.items():
        bindings = identify(name, match, baseline[name], bindings)
    check_baseline(declared, bindings, baseline)
    return judge(declared, bindings, baseline, snapshot(declared, before | after))


def access(**settings) -> Access:
    return Access.model_validate({"timeout": PATIENCE_S} | settings)


def _declaring(params) -> str:
    return f"params: {{{', '.join(f'{name}: text' for name in params)}}}"


async def read(spec, params=None, **settings) -> list[dict]:
    """The records of one read, given as YAML, whose parameters are all text."""
    declared = capability(f"{_declaring(params or {})}\nreads: {{it: {spec}}}")
    reads = Reads({"app": access(**settings)})
    try:
        table = (await reads.take(declared, ["it"], bind(declared, **params or {})))["it"]
    finally:
        await reads.aclose()
    return [table[key] for key in table.rows]


def ids(records) -> list[str]:
    return [record["id"] for record in records]


async def send(sender, text, params=None, *, files=None, seconds=PATIENCE_S, between=None):
    """Prepare and send a capability's action. `between` is called where the claim would be made."""
    bundle = Bundle(Path("save"), "", {"capability.yaml": source(text).encode(), **(files or {})})
    async with sender.prepare(bundle.capability.action, bind(bundle.capability, **params or {}), bundle) as prepared:
        if between:
            await between()
        return await prepared(seconds)


async def act(text, params=None, settings=None, **options):
    sender = sender_for(capability(text).action.kind)(access(**settings or {}))
    try:
        return await send(sender, text, params, **options)
    finally:
        await sender.aclose()


async def saved(text, params, **settings):
    """One save between its two reads, as the verifier and the executor make it. Returns the judgement."""
    declared, reads = capability(text), Reads({"app": access(**settings)})
    bindings = bind(declared, **params)
    try:
        before = await reads.take(declared, declared.reads, bindings)
        check_baseline(declared, bindings, before)
        report = await act(text, params, settings)
        assert report.status == "replied", report.detail
        stored = snapshots.unpack(snapshots.pack(before), declared)
        return judge(declared, bindings, stored, await reads.take_after(declared, bindings, stored))
    finally:
        await reads.aclose()
