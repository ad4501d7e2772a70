"""`backup` and `restore`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from handfast.cli.asking import at_a_terminal
from handfast.cli.common import DEPLOY, ConfigOption, command, say
from handfast.cli.lazy import api

commands = typer.Typer()


@command(commands)
async def backup(
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write it.")], config: ConfigOption = DEPLOY
) -> None:
    """Copy the log, the run keys and the blobs to one file, while work goes on."""

    async with api.connect(config) as session:
        taken = await api.backup(session, out)
    say(f"Wrote {taken.path}, with {taken.entries:,} entries. Back up the private keys and trust.json apart from it.")


@command(commands)
async def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="What `handfast backup` wrote.")],
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask, even at a terminal.")] = False,
    config: ConfigOption = DEPLOY,
) -> None:
    """Replace the log with a backup, and sign for that. The log that it replaces is kept aside."""
    from handfast.operations.runs.restores import hear_executors
    from handfast.operations.session import Client

    async with api.connect(config) as session:
        result = await api.restore(session, file, confirm=_confirm if at_a_terminal() and not yes else None)
        say(*_lines(result))
        client = Client.of(session)
        # A run that had stopped may have saved since, and no embedded executor runs that could say so.
        if result.stopped_runs or client.settings.embedded:
            await hear_executors(client)
        if result.stopped_runs:
            say("`handfast resume --all --code log.restored_unsent` carries on those that provably sent nothing.")


def _confirm(backup: "api.Backup") -> bool:
    return typer.confirm(f"Replace the log with {_in_words(backup)}?", err=True)


def _in_words(backup: "api.Backup") -> str:
    return f"the backup of {backup.taken_at:%Y-%m-%d %H:%M:%S} UTC, which has {backup.entries:,} entries"


def _lines(result: "api.Restoration") -> Iterator[str]:
    yield f"Restored {_in_words(result.backup)}, and signed for that."
    for heading, names in (
        ("Open runs that the restore has stopped; `handfast status RUN` says what each needs", result.stopped_runs),
        ("Runs submitted after the backup, which are gone from the log though their saves stand", result.lost_runs),
        ("Admissions revoked again", result.revoked),
        ("Keys retired again", result.retired),
        ("Runs erased again", result.erased),
        ("Runs that had been erased; erase each again once it is settled, or with `--archive DIR`", result.to_erase),
    ):
        if names:
            yield f"{heading} ({len(names):,}):"
            yield from (f"  {name}" for name in names)
    if not result.complete:
        yield "What happened after the backup could not be read in full."
        yield "Repeat any revocations, retirements and erasures made since, and look in your systems for later saves."
    if result.replaced:
        yield f"The replaced log is in {result.replaced}. Erasure does not reach it: delete it when all is well."
