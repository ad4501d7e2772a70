"""`qualify` and `process`."""

import re
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from handfast.cli.common import DEPLOY, ConfigOption, Exit, command, named, pairs, say
from handfast.contracts.outcomes import IN_WORDS
from handfast.contracts.refusal import Refusal

if TYPE_CHECKING:
    from handfast.api import TrialResult

commands = typer.Typer()

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


@command(commands)
async def qualify(
    bundle: Annotated[Path, typer.Argument(metavar="BUNDLE", help="The capability's folder.")],
    cases: Annotated[Path, typer.Option(metavar="FILE", help="The cases to run.")],
    out: Annotated[Path, typer.Option(metavar="ADMISSION", help="Where the admission goes.")],
    valid_for: Annotated[str, typer.Option(metavar="TIME", help="Such as 12h or 7d; at most 30d.")] = "30d",
    config: ConfigOption = DEPLOY,
) -> Exit:
    """Run a capability's cases, which makes real saves, and sign its admission."""
    from handfast import api

    if not (time := re.fullmatch(r"([0-9]{1,7})([smhd])", valid_for)):
        raise Refusal("usage", "--valid-for is not a length of time.", "Write it like 90s, 12h or 7d.")
    lifetime = timedelta(**{_UNITS[time[2]]: int(time[1])})
    async with api.connect(config) as session:
        result = await api.qualify(session, bundle, cases, out, valid_for=lifetime, on_trial=_show_trial)
    if result.admission_id is None:
        say(
            f"Not admitted. See its values with: handfast status {result.trials[-1].run_id} --show-values",
            err=True,
        )
        return Exit.NOT_VERIFIED
    say(f"Admitted as {result.admission_id}, until {result.expires_at:%Y-%m-%d %H:%M} UTC. Wrote {out}")
    return Exit.OK


@command(commands)
def process(
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder for the parent.")],
    child: Annotated[list[str] | None, typer.Option(metavar="NAME=DIR", help="A step, in order.")] = None,
    admission: Annotated[list[str] | None, typer.Option(metavar="NAME=FILE", help="A step's admission.")] = None,
    handoff: Annotated[list[str] | None, typer.Option(metavar="A.x=B.y", help="A confirmed fact to pass.")] = None,
    after: Annotated[list[str] | None, typer.Option(metavar="NAME=P,Q", help="What a step waits for.")] = None,
    allow_halt: Annotated[
        list[str] | None, typer.Option(metavar="NAME=OUTCOME", help="NAME is the stopped child; try HALTED.")
    ] = None,
    inputs: Annotated[list[str] | None, typer.Option("--input", metavar="NAME", help="A declared input.")] = None,
    name: Annotated[str, typer.Option(help="The parent's name.")] = "process",
) -> None:
    """Write a process contract that points at admitted capabilities."""
    from handfast import api

    written = api.process(
        out,
        named("--child", child, "NAME=DIR"),
        named("--admission", admission, "NAME=FILE"),
        handoffs=handoff or [],
        after=_lists("--after", after, "NAME=P,Q"),
        allow_halt=_lists("--allow-halt", allow_halt, "NAME=OUTCOME"),
        inputs=inputs or [],
        name=name,
    )
    say(f"Wrote {out / written.name}")


def _lists(option: str, given: list[str] | None, form: str) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for name, items in pairs(option, given, form):
        found.setdefault(name, []).extend(item.strip() for item in items.split(",") if item.strip())
    return found


def _show_trial(trial: "TrialResult") -> None:
    line = f"{trial.case}, trial {trial.trial}: {IN_WORDS[trial.outcome]}"
    if trial.failure:
        say(f"{line}. {trial.failure}", err=True)
    else:
        say(f"{line}, as expected" + (f" [{trial.code}]" if trial.code else ""))
