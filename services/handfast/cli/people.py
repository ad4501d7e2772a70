"""`inbox`, `approve`, `decline`, `cancel`, `reconcile` and `console`."""

import asyncio
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from handfast.cli import views
from handfast.cli.common import (
    DEPLOY,
    ConfigOption,
    Exit,
    JsonOption,
    RunArgument,
    StepArgument,
    command,
    complain,
    say,
    show,
)
from handfast.cli.lazy import api
from handfast.contracts.refusal import Refusal

if TYPE_CHECKING:
    from handfast.events.log.bodies import Finding

commands = typer.Typer()

_NOT_BORNE_OUT = ("reconcile.not_confirmed", "reconcile.changes_differ", "reconcile.possible_duplicate")

NoteOption = Annotated[str | None, typer.Option(metavar="TEXT", help="Kept, encrypted, with your decision.")]
RevisionOption = Annotated[
    str | None, typer.Option(metavar="REV", help="From the status that you read. Refuse if the run has moved since.")
]
PersonOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE", envvar="HANDFAST_PERSON", help="Your own key. [default: the deployment's person key]"),
]


@command(commands)
async def inbox(
    everyones: Annotated[bool, typer.Option("--all", help="Also the problems that go to other people.")] = False,
    person: PersonOption = None,
    as_json: JsonOption = False,
    config: ConfigOption = DEPLOY,
) -> None:
    """List the runs that need you: approvals, records to check, and stops."""
    async with api.connect(config) as session:
        waiting = await api.inbox(session, everyones=everyones, person=person)
    show(as_json, waiting, [line for status in waiting for line in views.run_lines(status)] or ["Nothing needs you."])


@command(commands)
async def approve(
    run_id: RunArgument,
    step: StepArgument,
    note: NoteOption = None,
    revision: RevisionOption = None,
    person: PersonOption = None,
    config: ConfigOption = DEPLOY,
) -> None:
    """Approve a save that is waiting."""
    async with api.connect(config) as session:
        await api.approve(session, run_id, step, note=note, revision=revision, person=person)
    say(f"Approved {step}. If no service is running, go on with: handfast resume {run_id}")


@command(commands)
async def decline(
    run_id: RunArgument,
    step: StepArgument,
    note: NoteOption = None,
    revision: RevisionOption = None,
    person: PersonOption = None,
    config: ConfigOption = DEPLOY,
) -> None:
    """Decline a save that is waiting, which stops its run."""
    async with api.connect(config) as session:
        say(*views.run_lines(await api.decline(session, run_id, step, note=note, revision=revision, person=person)))


@command(commands)
async def cancel(
    run_id: RunArgument,
    note: NoteOption = None,
    revision: RevisionOption = None,
    person: PersonOption = None,
    config: ConfigOption = DEPLOY,
) -> None:
    """Start nothing more in a run. A save in flight is still checked."""
    async with api.connect(config) as session:
        say(*views.run_lines(await api.cancel(session, run_id, note=note, revision=revision, person=person)))


@command(commands)
async def reconcile(
    run_id: RunArgument,
    step: StepArgument,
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
    note: NoteOption = None,
    revision: RevisionOption = None,
    person: PersonOption = None,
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
    async with api.connect(config) as session:
        before = await api.evidence(session, run_id, step, person=person) if accept else None
        try:
            await api.reconcile(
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
    onward = "The run is closed for good." if handled_outside else f"Carry the run on with: handfast resume {run_id}"
    say(f"Settled {step}. {onward}")
    return Exit.OK


def _show_other_changes(now: "api.Evidence", before: "api.Evidence | None") -> None:
    """The read just made is the one that the next command would sign for, so its person must see it."""
    if now.may_accept_changes:
        for item in now.differences:
            is_new = before is not None and item not in before.differences
            say(f"  {'New: ' * is_new}{views.difference_line(item)}", err=True)
        say(f"If all of that is right, answer with: {views.accepting_flags(now)}", err=True)


@command(commands)
async def console(
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Any other than loopback needs TLS.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="0 picks a free one.")] = 8470,
    url: Annotated[str | None, typer.Option("--url", metavar="URL", help="Its address, if people use a name.")] = None,
    tls_cert: Annotated[Path | None, typer.Option(metavar="FILE", help="Its certificate, as PEM.")] = None,
    tls_key: Annotated[Path | None, typer.Option(metavar="FILE", help="That certificate's key.")] = None,
    rebuild: Annotated[bool, typer.Option("--rebuild", help="Read the list of runs again from the log.")] = False,
    person: PersonOption = None,
    config: ConfigOption = DEPLOY,
) -> None:
    """Serve the inbox, the list of runs and each run's page, until SIGTERM or Ctrl-C."""

    def ready(address: str, link: str | None) -> None:
        say(f"ready: the console is at {address}", *([f"Sign in, once, with your own key: {link}"] if link else []))

    with suppress(asyncio.CancelledError):
        async with api.connect(config) as session:
            await api.console(
                session,
                host=host,
                port=port,
                url=url,
                tls_cert=tls_cert,
                tls_key=tls_key,
                rebuild=rebuild,
                person=person,
                on_ready=ready,
            )
