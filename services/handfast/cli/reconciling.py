"""`reconcile`."""

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from handfast.cli import bulk, views
from handfast.cli.common import DEPLOY, ConfigOption, Exit, JsonOption, command, complain, say, show
from handfast.cli.lazy import api
from handfast.cli.people import NoteOption, PersonOption, RevisionOption
from handfast.contracts.refusal import Refusal

if TYPE_CHECKING:
    from handfast.events.log.bodies import Finding

commands = typer.Typer()

_NOT_BORNE_OUT = ("reconcile.not_confirmed", "reconcile.changes_differ", "reconcile.possible_duplicate")


@command(commands)
async def reconcile(
    run_id: bulk.OneRunArgument = None,
    step: Annotated[str | None, typer.Argument(metavar="STEP", help="A step's name; an item's is STEP:N.")] = None,
    saved: Annotated[bool, typer.Option("--saved", help="The record is right. The verifier must agree.")] = False,
    not_saved: Annotated[bool, typer.Option("--not-saved", help="Nothing was saved, nor will be.")] = False,
    handled_outside: Annotated[bool, typer.Option("--handled-outside", help="Close the run as dealt with.")] = False,
    executor_stopped: Annotated[bool, typer.Option("--executor-stopped", help="A lost executor is gone.")] = False,
    accept: Annotated[
        bool, typer.Option("--accept-other-changes", help="With --saved: what else changed, as shown, is right too.")
    ] = False,
    not_duplicate: Annotated[
        list[str] | None, typer.Option(metavar="READ:RECORD", help="An added record that is no duplicate. Repeatable.")
    ] = None,
    every: Annotated[bool, typer.Option("--all", help="Every save that is in doubt, each by its own read.")] = False,
    stop_code: bulk.CodeOption = None,
    system: bulk.SystemOption = None,
    process: bulk.ProcessOption = None,
    batch: bulk.BatchOption = None,
    yes: bulk.YesOption = False,
    note: NoteOption = None,
    revision: RevisionOption = None,
    person: PersonOption = None,
    as_json: JsonOption = False,
    config: ConfigOption = DEPLOY,
) -> Exit:
    """Settle a save that is in doubt, once you have looked at the record."""
    answers: dict[Finding, bool] = {
        "saved": saved,
        "not_saved": not_saved,
        "handled_outside": handled_outside,
    }
    findings = [finding for finding, given in answers.items() if given]
    if len(findings) != 1:
        raise Refusal("usage", "Say what you found.", "Give one of --saved, --not-saved and --handled-outside.")
    filters = {"code": stop_code, "system": system, "process": process, "batch": batch}
    for_one = {"accept_other_changes": accept, "not_duplicate": not_duplicate, "revision": revision}
    bulk.check_usage("reconcile", run_id, every, filters, **for_one)
    if run_id is not None and step is None:
        raise Refusal("usage", "Say which step is in doubt.", "`handfast status` with the run's id names it.")
    async with api.connect(config) as session:
        if run_id is None or step is None:
            steps = await api.reconcilable(session, **filters)
            if handled_outside and stop_code is not None:  # Closing cannot be undone, so never every stopped run.
                steps += await api.closable(session, stop_code, system=system, process=process, batch=batch)
            listed = [
                f"{run.run_id}  {run.name}  {each.name} on {each.system}  {each.code or stop_code}"
                for run, each in steps
            ]
            what = f"Steps to settle as {findings[0].replace('_', ' ')}"
            await bulk.confirm("reconcile", what, listed, yes=yes, as_json=as_json)
            results = await api.reconcile_all(
                session,
                steps,
                findings[0],
                note=note,
                executor_stopped=executor_stopped,
                on_result=bulk.tell_refusal,
                person=person,
            )
            return bulk.show_totals(results, lambda _: "Settled", as_json)
        before = await api.evidence(session, run_id, step, person=person) if accept else None
        try:
            status = await api.reconcile(
                session,
                run_id,
                step,
                findings[0],
                note=note,
                executor_stopped=executor_stopped,
                accept_other_changes=accept,
                not_duplicates=not_duplicate or (),
                revision=revision,
                person=person,
            )
        except Refusal as refusal:
            if refusal.code not in _NOT_BORNE_OUT:
                raise
            complain(refusal)
            with suppress(Refusal):  # Settling a step needs no key to its values.
                _show_other_changes(await api.evidence(session, run_id, step, person=person), before)
            return Exit.NOT_VERIFIED
    onward = f"Carry the run on with: handfast resume {status.run_id}"
    show(as_json, status, [f"Settled {step}. {'The run is closed for good.' if handled_outside else onward}"])
    return Exit.OK


def _show_other_changes(now: "api.Evidence", before: "api.Evidence | None") -> None:
    """The read just made is the one that the next command would sign for, so its person must see it."""
    if now.may_accept_changes:
        for item in now.differences:
            is_new = before is not None and item not in before.differences
            say(f"  {'New: ' * is_new}{views.difference_line(item)}", err=True)
        say(f"If all of that is right, answer with: {views.accepting_flags(now)}", err=True)
