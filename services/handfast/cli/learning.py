"""`try` and `learn`."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from handfast.cli import views
from handfast.cli.common import DEPLOY, ConfigOption, Exit, JsonOption, command, show
from handfast.cli.following import typed_params
from handfast.cli.lazy import api
from handfast.contracts.refusal import Refusal

commands = typer.Typer()

BundleArgument = Annotated[Path, typer.Argument(metavar="BUNDLE", help="The folder of capability.yaml.")]
ParamOption = Annotated[list[str] | None, typer.Option(metavar="K=V", help="A parameter. Repeatable.")]
ParamsFileOption = Annotated[Path | None, typer.Option(metavar="FILE", help="Parameters, as JSON or YAML.")]


@command(commands)
async def learn(
    bundle: BundleArgument,
    param: ParamOption = None,
    params_file: ParamsFileOption = None,
    yes: Annotated[bool, typer.Option("--yes", help="Agree to one real save, and to the edit.")] = False,
    skip: Annotated[list[str] | None, typer.Option(metavar="TABLE", help="Do not look at it. Repeatable.")] = None,
    as_json: JsonOption = False,
    config: ConfigOption = DEPLOY,
) -> Exit:
    """Make one real save, and write a record check from what it changed. Staging only."""
    from handfast.operations.authoring.trying import check_not_production

    params = typed_params(param, params_file)
    async with api.connect(config) as session:
        check_not_production(session, "learn")
        question = f"Make one real save on the system that {config} names, and edit {bundle}?"
        if not (yes or (sys.stdin.isatty() and typer.confirm(question, err=True))):
            cause = "`learn` makes one real save and edits capability.yaml. Nothing was done."
            raise Refusal("learn.unconfirmed", cause, "On a staging system, add --yes.")
        learned = await api.learn(session, bundle, params, skip=skip or ())
    show(as_json, learned, _learned_lines(learned, bundle))
    return Exit.OK if learned.confirmed else Exit.NOT_VERIFIED


@command(commands, "try")
async def try_(
    bundle: BundleArgument,
    param: ParamOption = None,
    params_file: ParamsFileOption = None,
    no_save: Annotated[bool, typer.Option("--no-save", help="Judge the check against the last try's reads.")] = False,
    as_json: JsonOption = False,
    config: ConfigOption = DEPLOY,
) -> Exit:
    """Make one real save with no admission, and show what was read, sent and judged. Staging only."""
    if no_save and (param or params_file):
        raise Refusal("usage", "--no-save uses the parameters of the last try.", "Leave out one or the other.")
    params = typed_params(param, params_file)
    async with api.connect(config) as session:
        tried = await (api.try_again(session, bundle) if no_save else api.try_save(session, bundle, params))
    show(as_json, tried, _tried_lines(tried, bundle))
    return Exit.OK if tried.confirmed else Exit.NOT_VERIFIED


def _exchange_lines(result: "api.Tried | api.Learned") -> Iterator[str]:
    replied = [" ".join(map(str.strip, text.splitlines())) for text in result.reply]  # Many APIs indent their JSON.
    for heading, lines in (("Sent:", result.request), ("Reply:", replied)):
        yield from (heading, *(f"  {line.strip()}" for line in lines)) if lines else ()


def _tried_lines(tried: "api.Tried", bundle: Path) -> Iterator[str]:
    yield from ["Read:"] * bool(tried.reads)
    for read in tried.reads:
        counts = f"{read.before} {'record' if read.before == 1 else 'records'}"
        yield f"  {read.name}: {counts}" + ("" if read.after is None else f" before, {read.after} after")
        yield from (f"    {record}" for record in read.records)
    yield from _exchange_lines(tried)
    yield from ["Differences:"] * bool(tried.differences)
    for each in tried.differences:
        yield f"  {views.difference_line(each.difference)}"
        if each.line:
            yield from (f"    If that is right, write under {each.place}:", f"      {each.line}")
    yield from tried.notes
    if tried.confirmed:
        yield "Confirmed: the record was found, and nothing was sent." if tried.found else "Confirmed."
        yield from (f"  {name} = {value}" for name, value in tried.facts.items())
    elif (reason := tried.reason) and tried.request:
        yield f"Not confirmed. {reason.cause} [{reason.code}]"
        if tried.differences:
            yield f"After an edit, judge the same reads again with: handfast try {bundle} --no-save"
    elif reason:
        remedy = re.sub("(?i)resume th(e|is) run", "try again", reason.remedy)  # A trial cannot be resumed.
        yield f"Nothing was sent. {reason.cause} {remedy} [{reason.code}]"


def _learned_lines(learned: "api.Learned", bundle: Path) -> Iterator[str]:
    yield from _exchange_lines(learned)
    yield from learned.change
    yield from ["Unsure, as the comments say:"] * bool(learned.doubts)
    yield from (f" - {doubt[0].upper()}{doubt[1:]}" for doubt in learned.doubts)
    yield from learned.notes
    if learned.doubts:
        yield "For another sample, run it again with other values, each unlike the rest, and for another record."
    if learned.confirmed:
        yield f"Wrote the check. It is a draft: read it, `handfast try {bundle}`, then `handfast qualify`."
    elif learned.written:
        yield f"Wrote a check, but it does not confirm this save. {learned.reason}"
    else:
        yield f"Nothing was learned. {learned.reason}"
