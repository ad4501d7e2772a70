"""`inbox`, `approve`, `decline`, `cancel` and `console`."""

import asyncio
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from handfast.cli import bulk, views
from handfast.cli.common import (
    DEPLOY,
    ConfigOption,
    Exit,
    JsonOption,
    PortOption,
    RunArgument,
    StepArgument,
    TlsCertOption,
    TlsKeyOption,
    command,
    say,
    show,
)
from handfast.cli.lazy import api
from handfast.cli.replies import show_replies

commands = typer.Typer()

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
        if as_json or not waiting:
            show(as_json, waiting, ["Nothing needs you."])
            return
        for status in waiting:
            say(*views.run_lines(status))
            await show_replies(session, status, person, asked=False)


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
        status = await api.approve(session, run_id, step, note=note, revision=revision, person=person)
    say(f"Approved {step}. If no service is running, go on with: handfast resume {status.run_id}")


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
    run_id: bulk.OneRunArgument = None,
    every: Annotated[bool, typer.Option("--all", help="Every open run.")] = False,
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
    """Start nothing more in a run. A save in flight is still checked."""
    filters = {"code": stop_code, "system": system, "process": process, "batch": batch}
    bulk.check_usage("cancel", run_id, every, filters, revision=revision)
    async with api.connect(config) as session:
        if run_id is not None:
            status = await api.cancel(session, run_id, note=note, revision=revision, person=person)
            show(as_json, status, views.run_lines(status))
            return Exit.OK
        runs = await api.cancellable(session, **filters)
        await bulk.confirm("cancel", "Runs to cancel", list(map(views.list_line, runs)), yes=yes, as_json=as_json)
        results = await api.cancel_all(session, runs, note=note, on_result=bulk.tell_refusal, person=person)
    return bulk.show_totals(results, lambda _: "Cancelled", as_json)


@command(commands)
async def console(
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Any other than loopback needs TLS.")] = "127.0.0.1",
    port: PortOption = 8470,
    url: Annotated[str | None, typer.Option("--url", metavar="URL", help="Its address, if people use a name.")] = None,
    tls_cert: TlsCertOption = None,
    tls_key: TlsKeyOption = None,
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
