"""What `resume`, `reconcile` and `cancel` share with `--all`: filters, the question, and the totals."""

import asyncio
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any

import typer

from handfast.cli.common import Exit, say, show
from handfast.cli.lazy import api
from handfast.contracts.refusal import Reason, Refusal

OneRunArgument = Annotated[str | None, typer.Argument(metavar="RUN", help="A run's id, or a unique prefix of it.")]
CodeOption = Annotated[str | None, typer.Option("--code", metavar="CODE", help="With --all: only this code.")]
SystemOption = Annotated[str | None, typer.Option(metavar="NAME", help="With --all: only steps on this system.")]
ProcessOption = Annotated[str | None, typer.Option(metavar="NAME", help="With --all: only this process.")]
BatchOption = Annotated[str | None, typer.Option(metavar="ID", help="With --all: only this worklist's runs.")]
YesOption = Annotated[bool, typer.Option("--yes", help="With --all: do not ask first.")]


def check_usage(verb: str, run_id: str | None, every: bool, filters: Mapping[str, Any], **for_one: object) -> None:
    """`for_one` holds the options that make sense for one run only."""
    if every == (run_id is not None):
        raise Refusal("usage", f"`{verb}` takes one run, or --all.", "Give one or the other.")
    misplaced = [name for name, value in (for_one if every else filters).items() if value not in (None, False, [])]
    if misplaced:
        flags = ", ".join(f"--{name.replace('_', '-')}" for name in misplaced)
        cause = f"Some options are only for {'one run' if every else '--all'}: {flags}."
        raise Refusal("usage", cause, "Leave out those that do not apply.")


async def confirm(verb: str, what: str, listed: Sequence[str], *, yes: bool, as_json: bool) -> None:
    say(*listed, f"{what}: {len(listed)}.", err=as_json)
    if listed and not yes and not (sys.stdin.isatty() and await asyncio.to_thread(typer.confirm, "Go on?", err=True)):
        raise Refusal(f"{verb}.unconfirmed", "Nothing was done.", f"Add --yes to {verb} these without being asked.")


def tell_refusal(run_id: str, result: "api.RunStatus | Reason") -> None:
    if isinstance(result, Reason):
        say(f"{run_id}: {result}", err=True)


def show_totals(
    results: Mapping[str, "api.RunStatus | Reason"], state: Callable[["api.RunStatus"], str], as_json: bool
) -> Exit:
    totals = Counter("Refused" if isinstance(result, Reason) else state(result) for result in results.values())
    if as_json or totals:
        show(as_json, results, (f"{name}: {count}" for name, count in totals.most_common()))
    return Exit.NOT_VERIFIED if totals["Refused"] else Exit.OK
