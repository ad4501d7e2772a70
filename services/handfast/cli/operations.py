"""`init`, `serve`, `revoke`, `restored`, `acknowledge` and `erase`."""

import asyncio
import logging
import sys
from contextlib import suppress
from typing import Annotated, Literal

import typer

from handfast.cli.common import DEPLOY, ArchiveOption, ConfigOption, RunArgument, command, say
from handfast.cli.lazy import api
from handfast.contracts.refusal import Refusal

commands = typer.Typer()

AFTER_A_RESTORE = (
    "Cancels, revocations and retirements made after the backup are lost with it: make them again.",
    "Then `handfast resume --all --code log.restored_unsent` carries on the runs that provably sent nothing.",
)


@command(commands)
def init(config: ConfigOption = DEPLOY) -> None:
    """Make development keys, trust.json and a starter deploy.yaml, where there are none."""
    say(*[f"Wrote {path}" for path in api.init(config)] or ["Everything is there already; nothing was changed."])


@command(commands)
async def serve(
    services: Annotated[
        list[str] | None,
        typer.Argument(metavar="[SERVICE...]", help="admission, executor, verifier, receipt"),
    ] = None,
    listen: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Serve /healthz, /readyz and /metrics here.")
    ] = None,
    log_level: Annotated[Literal["warning", "info"], typer.Option(help="With info, a line for every job.")] = "warning",
    config: ConfigOption = DEPLOY,
) -> None:
    """Run the four services, or those named, until SIGTERM or Ctrl-C."""
    from handfast.services.telemetry.logs import JsonFormatter

    logger = logging.getLogger("handfast")
    logger.setLevel(log_level.upper())
    if not sys.stderr.isatty():
        for handler in logger.handlers:
            handler.setFormatter(JsonFormatter())
    names = services or ["admission", "executor", "verifier", "receipt"]
    with suppress(asyncio.CancelledError):
        async with api.connect(config) as session:
            await api.serve(session, names, listen=listen, on_ready=lambda: say(f"ready: {', '.join(names)}"))


@command(commands)
async def revoke(
    admission_id: Annotated[str, typer.Argument(metavar="ADMISSION_ID")],
    code: Annotated[bool, typer.Option("--code", help="The admission is of sealed code.")] = False,
    config: ConfigOption = DEPLOY,
) -> None:
    """Withdraw an admission, everywhere and for good."""
    async with api.connect(config) as session:
        await api.revoke(session, admission_id, code=code)
    say(f"Revoked {admission_id}. No step starts under it from now on.")


@command(commands)
async def restored(
    vouch: Annotated[
        str | None,
        typer.Option(metavar="EXECUTOR", help="Only sign that this executor, now gone, sent nothing since the backup."),
    ] = None,
    config: ConfigOption = DEPLOY,
) -> None:
    """Sign for a log that was put back by other means than `restore`. Its open runs stop."""
    async with api.connect(config) as session:
        if vouch is not None:
            await api.vouch(session, vouch.strip())
            say(f"Signed that {vouch.strip()} sent nothing in the stretch that was lost.")
            return
        run_ids = await api.restored(session)
    say(f"Signed. Runs in doubt: {len(run_ids)}.", *run_ids, *AFTER_A_RESTORE)


@command(commands)
async def acknowledge(
    entry: Annotated[int, typer.Argument(metavar="ENTRY", help="A rejected entry's sequence number.")],
    note: Annotated[str, typer.Option(metavar="TEXT", help="What it is. Auditors read this in the clear.")],
    config: ConfigOption = DEPLOY,
) -> None:
    """Sign that a rejected entry was looked into, so that `replay` lists it and can pass."""
    async with api.connect(config) as session:
        await api.acknowledge(session, entry, note)
    say(f"Acknowledged entry {entry}. It still counts for nothing.")


@command(commands)
async def erase(run_id: RunArgument, archive: ArchiveOption = None, config: ConfigOption = DEPLOY) -> None:
    """Destroy the values of a run that is closed and reconciled, or a batch's copy of its file."""
    async with api.connect(config, archive=archive) as session:
        copies = await api.erase(session, run_id)
        try:
            await api.status(session, run_id)
        except Refusal as refusal:
            if refusal.code == "run.unknown":
                say(f"Erased the file's name and cells of batch {run_id}. Its runs keep their own values.")
                return
    say(f"Erased the values of run {run_id}. Its events and its receipt still verify.")
    if copies:
        say("It was resumed, or resumes another. These runs hold copies of its values; erase them too:", *copies)
