"""`search` and `outages`."""

from datetime import datetime
from typing import Annotated

import typer

from handfast.cli.common import DEPLOY, ConfigOption, Exit, JsonOption, command, say, show
from handfast.cli.lazy import api
from handfast.cli.people import PersonOption

commands = typer.Typer()

_DAY = ["%Y-%m-%d"]


@command(commands)
async def search(
    words: Annotated[list[str] | None, typer.Argument(metavar="[WORD]...", help="All must be there.")] = None,
    state: Annotated[str | None, typer.Option(metavar="NAME", help="Such as approval, check or VERIFIED.")] = None,
    process: Annotated[str | None, typer.Option(metavar="NAME", help="Only this process.")] = None,
    batch: Annotated[str | None, typer.Option(metavar="ID", help="Only this batch's rows.")] = None,
    since: Annotated[datetime | None, typer.Option(formats=_DAY, metavar="DATE", help="The first day.")] = None,
    until: Annotated[datetime | None, typer.Option(formats=_DAY, metavar="DATE", help="The last day.")] = None,
    limit: Annotated[int, typer.Option(metavar="N", help="The most to list.")] = 50,
    show_values: Annotated[bool, typer.Option("--show-values", help="Print titles and first inputs.")] = False,
    as_json: JsonOption = False,
    person: PersonOption = None,
    config: ConfigOption = DEPLOY,
) -> None:
    """Find work by its inputs, facts and outputs, newest first. A run and its continuations are one line."""
    from handfast.operations.runs.searching import has_archived

    async with api.connect(config) as session:
        found = await api.search(
            session,
            " ".join(words or ()),
            state=state,
            process=process,
            batch=batch,
            since=since.date() if since else None,
            until=until.date() if until else None,
            limit=limit,
            person=person,
        )
        if await has_archived(session):
            say("Archived runs are not searched.", err=True)
    lines = []
    for work in found:
        about = work.title or ", ".join(f"{label}: {text}" for label, text in (work.summary or {}).items())
        if work.summary is None:
            about = "Erased" if work.erased else "Values hidden from you"
        line = f"{work.run_id}  {work.started_at.astimezone():%F %R}  {work.name}  {work.state}"
        lines.append(f"{line}  {about}" if show_values else line)
    hidden = set() if show_values else {"title", "summary"}
    show(as_json, [work.model_dump(mode="json", exclude=hidden) for work in found], lines or ["Nothing matches."])


@command(commands)
async def outages(as_json: JsonOption = False, config: ConfigOption = DEPLOY) -> Exit:
    """Say which services are not running, and which systems are down. Exits 1 if there are any."""
    async with api.connect(config) as session:
        found = await api.outages(session)
    lines = [
        f"Waiting for {one.system}: {one.waiting_steps}, the first until {until.astimezone():%F %T}. {one.cause}"
        if (until := one.first_gives_up_at)
        else one.cause
        for one in found
    ]
    show(as_json, found, lines or ["Nothing is down."])
    return Exit.NOT_VERIFIED if found else Exit.OK
