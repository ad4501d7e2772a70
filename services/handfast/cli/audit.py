"""`export`, `replay` and `verify`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from handfast.cli.common import DEPLOY, ConfigOption, Exit, JsonOption, command, complain, say, say_json
from handfast.contracts.outcomes import IN_WORDS
from handfast.contracts.refusal import Refusal

if TYPE_CHECKING:
    from handfast.api import Statement

commands = typer.Typer()

TRUST = Path(".handfast/trust.json")

TrustOption = Annotated[Path, typer.Option(metavar="FILE", help="The public keys to believe.")]


@command(commands)
async def export(
    out: Annotated[Path, typer.Option(metavar="LOG.jsonl", help="The file to write.")],
    config: ConfigOption = DEPLOY,
) -> None:
    """Write the log as JSON Lines, closed by a signed checkpoint."""
    from handfast import api

    async with api.connect(config) as session:
        count = await api.export(session, out)
    say(f"Wrote {count} entries and a checkpoint to {out}", err=not out.is_file())


@command(commands)
async def replay(
    log: Annotated[Path, typer.Argument(metavar="LOG.jsonl", help="An export.")],
    trust: TrustOption = TRUST,
    checkpoint: Annotated[
        Path | None, typer.Option(metavar="FILE", help="An earlier export, or its last line.")
    ] = None,
) -> Exit:
    """Audit an exported log. It touches no system, and needs only public keys."""
    from handfast import api

    audit = await api.replay(log, trust, checkpoint=checkpoint)
    if not audit.holds:
        say("The log does not verify.", *audit.findings)
        return Exit.NOT_VERIFIED
    say(f"The log verifies: {audit.entries} entries, and {audit.receipts.total()} receipts derived again.")
    for outcome, count in sorted(audit.receipts.items()):
        say(f"  {IN_WORDS[outcome]} ({outcome}): {count}")
    say(f"Still open: {audit.open_runs}. Awaiting reconciliation: {audit.unresolved_runs}.")
    return Exit.OK


@command(commands)
def verify(
    receipt: Annotated[Path, typer.Argument(metavar="RECEIPT", help="A receipt.json.")],
    trust: TrustOption = TRUST,
    as_json: JsonOption = False,
) -> Exit:
    """Check a receipt's signature, and say what it attests."""
    from handfast import api

    try:
        statement = api.verify(receipt, trust)
    except Refusal as refusal:
        if refusal.code != "receipt.unproven":
            raise
        complain(refusal)
        return Exit.NOT_VERIFIED
    if as_json:
        say_json(statement.model_dump_json())
    else:
        say(*_receipt_lines(statement))
    return Exit.OK


def _receipt_lines(statement: "Statement") -> Iterator[str]:
    run = statement.predicate
    calls = "unknown" if run.model_calls is None else run.model_calls
    yield f"The receipt's signature verifies. Run {run.run_id} of {statement.subject[0].name} ({run.parent_schema})"
    yield f"ended at {run.ended_at}: {IN_WORDS[run.outcome]} ({run.outcome})."
    yield f"Policy {run.policy}; approvals {run.approval_mode}; model calls {calls}; {'a' if run.seal else 'no'} Seal."
    for child in run.children:
        how = f"[{child.code}]" if child.code else f"({child.read_back})"
        yield f"  {child.name} on {child.system}: {IN_WORDS[child.outcome]} {how}"
        yield f"    admission {child.admission_id or 'none'}"
    for handoff in run.handoffs:
        fate = "confirmed and handed off" if handoff.delivered else "not handed off"
        yield f"  {handoff.source} -> {handoff.target}: {fate}"
    if run.continues:
        yield f"  It continues run {run.continues}."
