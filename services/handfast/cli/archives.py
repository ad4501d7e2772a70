"""`archive`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from handfast.cli.common import DEPLOY, ConfigOption, JsonOption, command, show
from handfast.cli.lazy import api

commands = typer.Typer()

_CLOSE_MANY = "handfast reconcile --all --handled-outside --code CODE"


@command(commands)
async def archive(
    older_than: Annotated[
        float, typer.Option(metavar="DAYS", help="Only runs that were finished with so long ago. It may be 0, or 0.5.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The archive's folder. Name the same one each time.")],
    as_json: JsonOption = False,
    config: ConfigOption = DEPLOY,
) -> None:
    """Move the oldest finished stretch of the log into a signed file, and free it from NATS."""
    async with api.connect(config) as session:
        done = await api.archive(session, out, older_than=older_than)
    show(as_json, done, _lines(done))


def _lines(done: "api.Archival") -> Iterator[str]:
    if done.file:
        yield f"Archived {done.runs:,} run{'s' * (done.runs > 1)} to {done.file}, and freed {done.entries:,} entries."
        yield "NATS no longer has them, so back that folder up."
    else:
        yield "No run could be archived." if done.held_back else "No finished run is old enough to archive."
    if done.held_back:
        yield "These keep older entries in the log, the oldest first:"
        yield from (f"  {held.reason.cause} {held.reason.remedy}" for held in done.held_back)
    if sum(held.reason.code == "archive.resumable" for held in done.held_back) > 1:
        yield "To close all that stopped before saving with one code: " + _CLOSE_MANY
