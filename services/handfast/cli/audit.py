"""`export`, `disclose`, `replay` and `verify`."""

from collections.abc import Iterator
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from handfast.cli.common import (
    DEPLOY,
    ArchiveOption,
    ConfigOption,
    Exit,
    JsonOption,
    RunArgument,
    command,
    complain,
    day_option,
    progress_bar,
    say,
    show,
)
from handfast.cli.lazy import api
from handfast.cli.views import counted, step_state
from handfast.contracts.outcomes import IN_WORDS, NOT_CONFIRMED
from handfast.contracts.refusal import Refusal

if TYPE_CHECKING:
    from handfast.contracts.receipts.evidence import Evidence
    from handfast.contracts.receipts.parent import ChildReceipt, ItemReceipt

commands = typer.Typer()

TRUST = Path(".handfast/trust.json")

_ENDS_WITH_AN_ARCHIVE = "The last file is an archive, so the log goes on. Add an export after it to check the rest."

TrustOption = Annotated[Path, typer.Option(metavar="FILE", help="The public keys to believe.")]


@command(commands)
async def export(
    out: Annotated[Path, typer.Option(metavar="LOG.jsonl", help="The file to write.")],
    after: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Continue this earlier export, or its last line.")
    ] = None,
    run_id: Annotated[str | None, typer.Option("--run", metavar="RUN", help="Only this run.")] = None,
    archive: ArchiveOption = None,
    config: ConfigOption = DEPLOY,
) -> None:
    """Write the log as JSON Lines, closed by a signed checkpoint."""
    from handfast.events.audit.replay import ONE_RUN_CANNOT_PROVE

    to_device = out.exists() and (not out.is_file() or out.is_relative_to("/dev"))
    async with api.connect(config, archive=archive) as session:
        count = await api.export(session, out, after=after, run_id=run_id)
    if run_id is None:
        say(f"Wrote {count} entries and a checkpoint to {out}", err=to_device)
    else:
        say(f"Wrote {count} entries to {out}", *_limit_lines(ONE_RUN_CANNOT_PROVE), err=to_device)


@command(commands)
async def disclose(
    run_id: RunArgument,
    value: Annotated[str, typer.Argument(metavar="VALUE", help="An input's name, an item as STEP:N, or STEP.FACT.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The file to write.")],
    archive: ArchiveOption = None,
    config: ConfigOption = DEPLOY,
) -> None:
    """Write one value with its salt, for an auditor to check with `replay --disclosure`."""
    async with api.connect(config, archive=archive) as session:
        await api.disclose(session, run_id, value, out)
    say(f"Wrote {out}. It holds the value in the clear.", err=True)


@command(commands)
async def replay(
    logs: Annotated[list[Path], typer.Argument(metavar="LOG.jsonl...", help="An export, then its continuations.")],
    trust: TrustOption = TRUST,
    checkpoint: Annotated[
        Path | None, typer.Option(metavar="FILE", help="An earlier export, or its last line, that the log must extend.")
    ] = None,
    receipt: Annotated[list[Path] | None, typer.Option(metavar="FILE", help="A receipt that must be in it.")] = None,
    disclosure: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="A disclosed value. Repeatable.")
    ] = None,
    explain: Annotated[str | None, typer.Option(metavar="RUN", help="Tell this run's story.")] = None,
    at: Annotated[int | None, typer.Option(metavar="SEQ", min=1, help="Show the state just after this entry.")] = None,
    report: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Write a report.")] = None,
    since: Annotated[datetime | None, day_option("With --report: from this day on, in UTC.")] = None,
    until: Annotated[datetime | None, day_option("With --report: through this day, in UTC.")] = None,
    code_trust: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Who may admit sealed code, besides the qualifiers.")
    ] = None,
    as_json: JsonOption = False,
) -> Exit:
    """Audit an exported log. It touches no system, and needs only public keys."""
    with progress_bar("Replaying") as on_progress:
        audit = await api.replay(
            logs,
            trust,
            checkpoint=checkpoint,
            receipts=receipt or (),
            disclosures=disclosure or (),
            explain=explain,
            at=at,
            report=report,
            since=since and since.date(),
            until=until and until.date(),
            code_trust=code_trust,
            on_progress=on_progress,
        )
    lines = chain(_verdict_lines(audit, checkpoint, receipt or []), audit.acknowledged, _asked_lines(audit, at))
    show(as_json, {"holds": audit.holds, **vars(audit)}, lines)
    return Exit.OK if audit.holds else Exit.NOT_VERIFIED


@command(commands)
def verify(
    receipt: Annotated[
        Path, typer.Argument(metavar="RECEIPT", help="A receipt.json or a process-evidence-receipt.json.")
    ],
    trust: TrustOption = TRUST,
    public_key: Annotated[
        str | None, typer.Option(metavar="BASE64", help="The issuer of an evidence receipt, in place of --trust.")
    ] = None,
    as_json: JsonOption = False,
) -> Exit:
    """Check a receipt's signature, and say what it attests."""
    from handfast.contracts.receipts.parent import Receipt
    from handfast.operations.audit import receipts

    try:
        if not isinstance(receipts.read_receipt(receipt), Receipt):
            evidence = receipts.verify_evidence(receipt, trust, public_key=public_key)
            show(as_json, evidence, _evidence_lines(evidence))
        elif public_key is None:
            statement = receipts.verify(receipt, trust)
            show(as_json, statement, _receipt_lines(statement))
        else:
            raise Refusal("usage", "--public-key serves only for an evidence receipt.", "Give --trust.")
    except Refusal as refusal:
        if refusal.code != "receipt.unproven":
            raise
        complain(refusal)
        return Exit.NOT_VERIFIED
    return Exit.OK


def _verdict_lines(audit: "api.Audit", checkpoint: Path | None, receipts: list[Path]) -> Iterator[str]:
    signed = f"The receipt service signed for these entries at {audit.closed_at:%F %T} UTC." if audit.closed_at else ""
    if not audit.holds:
        yield "The log does not verify."
        yield from map(str, audit.findings)
        if audit.more_findings:
            yield f"There are {audit.more_findings} more findings."
        if all(finding.reason.code == "rule.signer" for finding in audit.findings):
            yield "Each is about a key that the trust file lacks. Is --trust this deployment's file, and current?"
        if rejected := [str(finding.entry) for finding in audit.findings if finding.entry]:
            yield f"An operator who has looked into it can `handfast acknowledge` entry {', '.join(rejected)}."
        if signed:
            yield f"{signed} So the file was not edited since."
        return
    what = f"The events of run {audit.one_run} verify" if audit.one_run else "The log verifies"
    yield f"{what}: {audit.entries} entries, and {audit.receipts.total()} receipts derived again."
    for outcome, count in sorted(audit.receipts.items()):
        trials = f", of which qualification trials: {audit.trials[outcome]}" if audit.trials[outcome] else ""
        needs_nobody = (
            outcome == "RECONCILIATION_REQUIRED" and audit.trials[outcome] == count and not audit.unresolved_runs
        )
        yield f"  {NOT_CONFIRMED if needs_nobody else IN_WORDS[outcome]} ({outcome}): {count}{trials}"
    yield f"Still open: {audit.open_runs}. Awaiting reconciliation: {audit.unresolved_runs}."
    yield from _limit_lines(audit.cannot_prove) if audit.one_run else [signed or _ENDS_WITH_AN_ARCHIVE]
    if audit.late_entries:
        yield f"Entries that came in archived slots, and count for nothing: {audit.late_entries}."
    if checkpoint:
        yield "It extends the checkpoint that you hold."
    yield from (f"It holds the receipt {path}." for path in receipts)
    yield from audit.disclosed


def _limit_lines(limits: tuple[str, ...]) -> list[str]:
    return ["An export of one run cannot prove:", *(f"  {limit}" for limit in limits)]


def _asked_lines(audit: "api.Audit", at: int | None) -> Iterator[str]:
    if audit.timeline:
        yield from ("", f"{'Entry':>7}  Time (UTC)")
    for moment in audit.timeline:
        time = f"{moment.time:%F %T}" if moment.time else ""
        yield f"{moment.seq:>7}  {time:19}  {f'{moment.step}: ' if moment.step else ''}{moment.words}"
    if at is not None and (audit.holds or audit.state):
        yield from ("", f"Just after entry {at}:{'' if audit.state else ' nothing was open.'}")
    for run in audit.state:
        yield f"  Run {run.run_id} of {run.name}: {IN_WORDS[run.outcome] if run.outcome else 'Open'}"
        for step in run.steps:
            settled = ", since settled" if step.outcome == "RECONCILIATION_REQUIRED" and not step.unresolved else ""
            yield f"    {step.name}: {step_state(step)}{settled}{f' [{step.code}]' if step.code else ''}"


def _receipt_lines(statement: "api.Statement") -> Iterator[str]:
    run = statement.predicate
    calls = "unknown" if run.model_calls is None else run.model_calls
    yield f"The receipt's signature verifies. Run {run.run_id} of {statement.subject[0].name} ({run.parent_schema})"
    yield f"ended at {run.ended_at}: {IN_WORDS[run.outcome]} ({run.outcome})."
    yield f"Policy {run.policy}; approvals {run.approval_mode}; model calls {calls}; {'a' if run.seal else 'no'} Seal."
    for child in run.children:
        how = f"[{child.code}]" if child.code else f"({child.read_back})"
        yield f"  {child.name} on {child.system}: {_ending(child, how)}"
        yield f"    admission {child.admission_id or 'none'}"
        if child.items:
            yield f"    {counted(item.result or IN_WORDS[item.outcome].lower() for item in child.items)}"
        for position, item in enumerate(child.items, 1):
            if item.code or item.attempts or item.other_changes_accepted:
                yield f"    item {position}: {_ending(item, f'[{item.code}]' if item.code else '')}"
    for handoff in run.handoffs:
        fate = "confirmed and handed off" if handoff.delivered else "not handed off"
        yield f"  {handoff.source} -> {handoff.target}: {fate}"
    if run.continues:
        yield f"  It continues run {run.continues}."
    if run.corrected:
        yield f"  A person corrected {', '.join(run.corrected)}."


def _ending(step: "ChildReceipt | ItemReceipt", how: str) -> str:
    parts = [f"{IN_WORDS[step.outcome]} {'' if step.outcome == 'SKIPPED' else how}".strip()]
    parts += [{"saved": "saved", "found": "found, nothing saved"}[step.result]] if step.result else []
    parts += [f"attempts: {', '.join(step.attempts)}"] if step.attempts else []
    parts += ["a person accepted other changes"] if step.other_changes_accepted else []
    return "; ".join(parts)


def _evidence_lines(evidence: "Evidence") -> Iterator[str]:
    yield f"The evidence receipt's signature verifies. {evidence.issuer_key_id} issued it at {evidence.issued_at}."
    yield f"Execution {evidence.process_execution_id} ended as {evidence.outcome}, at tier {evidence.oracle_tier}."
    yield f"Delivery is {'uncertain' if evidence.delivery_uncertain else 'certain'}."
    yield f"{'A' if evidence.model_used else 'No'} model was used."
    steps, answers = len(evidence.child_receipt_digests), len(evidence.human_receipt_digests)
    yield f"It covers {steps} receipts of steps and {answers} of people, in the process {evidence.process_digest}."
