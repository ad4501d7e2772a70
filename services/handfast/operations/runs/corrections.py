"""`resume --param`: a stopped run's inputs, with some of them corrected."""

import asyncio
import secrets
from collections.abc import Mapping

from handfast.contracts.process.inputs import checked_inputs
from handfast.contracts.process.plan import Plan
from handfast.contracts.process.v1 import ProcessContractV1
from handfast.contracts.refusal import Refusal
from handfast.contracts.values.stored_file import FILE
from handfast.events.log.versions import not_upgraded
from handfast.events.run.continuations import check_correction
from handfast.events.run.sealing import Opened
from handfast.events.run.state import Run
from handfast.operations.runs.inputs import check_filled, fingerprint, to_seal
from handfast.operations.runs.requests import Inputs, inputs_of
from handfast.operations.runs.run_keys import inputs_tag
from handfast.operations.session import Client
from handfast.services.runtime.node import Node


async def corrected_inputs(client: Client, person: Node, run: Run, plan: Plan, params: Mapping[str, object]) -> Inputs:
    earlier = await inputs_of(person, run)
    texts = _merged(plan, earlier, params)
    tested = {name: texts[name] for tests in plan.graph.when.values() for name in tests if name in texts}
    check_filled(client, plan, {**tested, **params})
    changed = await asyncio.to_thread(_differing, plan, earlier.values, texts)
    if not changed:
        return earlier
    if person.store.version == 1:
        raise not_upgraded("A correction")
    check_correction(run, changed, texts)
    kept = {name: value for name, value in earlier.values.items() if name not in changed}
    given = {name: text for name, text in texts.items() if name in changed}
    content = await asyncio.to_thread(fingerprint, plan, given | _texts(kept), kept)
    values, pieces = await to_seal(person.store, plan, given, content.files)
    try:
        tag = inputs_tag(client, run.origin, content)
    except Refusal:  # This host is no submitter's, so the run's key will answer only to the first inputs.
        tag = secrets.token_hex(32)
    return Inputs(kept | values, tag, (*earlier.pieces, *pieces))


async def check_correctable(person: Node, run: Run, plan: Plan, params: Mapping[str, object]) -> None:
    """Refuse now what `corrected_inputs` would, and store nothing."""
    earlier = await inputs_of(person, run)
    texts = _merged(plan, earlier, params)
    if person.store.version == 1:
        raise not_upgraded("A correction")
    check_correction(run, await asyncio.to_thread(_differing, plan, earlier.values, texts), texts)


async def check_made(person: Node, later: Run, params: Mapping[str, object]) -> None:
    """A run has one continuation. If that is someone else's, a correction must not pass for made."""
    inputs = await inputs_of(person, later)
    if await asyncio.to_thread(_differing, later.plan, inputs.values, _merged(later.plan, inputs, params)):
        cause = f"{later.request.signer.holder} has already carried the run on as run {later.id}, with other inputs."
        raise Refusal("resume.continued", cause, "If that one has stopped, correct it.")


def _merged(plan: Plan, earlier: Inputs, params: Mapping[str, object]) -> dict[str, str]:
    _check_not_handed(plan, params)
    return checked_inputs(plan, params, _texts(earlier.values))


def _check_not_handed(plan: Plan, params: Mapping[str, object]) -> None:
    """A handoff wins over a given value, so the step would be sent again as it was, and pass for corrected."""
    listed = plan.parent.inputs if isinstance(plan.parent, ProcessContractV1) else ()
    inputs = {*plan.plain_inputs, *plan.graph.for_each.values(), *listed}
    for child in plan.graph.order:
        for name, origin in plan.handed(child).items():
            if params.get(name) is not None and name not in inputs:
                cause = f"{name} is not an input, so it cannot be corrected: step {child} takes it from {origin}."
                raise Refusal("param.unknown", cause, "Leave it out. If it is wrong, start a new run.")


def _differing(plan: Plan, earlier: Mapping[str, Opened], texts: Mapping[str, str]) -> set[str]:
    """As the steps take them: another spelling of an amount, or another path to the same file, is no change."""

    def differs(name: str) -> bool:
        was, now = earlier.get(name), texts.get(name)
        if was is None or now is None:
            return bool(now or (was and was.text))
        if was.text == now:
            return False
        before = fingerprint(plan, {name: was.text}, [name] if was.type == FILE else ())
        return before.digest != fingerprint(plan, {name: now}).digest

    return set(filter(differs, {*earlier, *texts}))


def _texts(values: Mapping[str, Opened]) -> dict[str, str]:
    return {name: value.text for name, value in values.items()}
