"""What all commands share: exit codes, options, signals, and printing text as text."""

import asyncio
import functools
import inspect
import logging
import signal
import sys
from collections.abc import Callable, Coroutine, Iterable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic_core import to_json

from handfast.contracts.encoding import as_text
from handfast.contracts.refusal import Refusal


class Exit(IntEnum):
    OK = 0
    NOT_VERIFIED = 1
    REFUSED = 2
    WAITING = 3
    INTERRUPTED = 130


DEPLOY = Path("deploy.yaml")

ConfigOption = Annotated[Path, typer.Option("--config", metavar="FILE", help="The deployment's settings.")]
ArchiveOption = Annotated[
    Path | None,
    typer.Option("--archive", metavar="DIR", exists=True, file_okay=False, help="An archived run's folder."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
RunArgument = Annotated[str, typer.Argument(metavar="RUN", help="A run's id, or a unique prefix of it.")]
StepArgument = Annotated[str, typer.Argument(metavar="STEP", help="A step's name; an item's is STEP:N.")]
PortOption = Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="0 picks a free one.")]
TlsCertOption = Annotated[Path | None, typer.Option(metavar="FILE", help="Its certificate, as PEM.")]
TlsKeyOption = Annotated[Path | None, typer.Option(metavar="FILE", help="That certificate's key.")]


def command(group: typer.Typer, name: str | None = None) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register a function, plain or async, that returns its exit code or None for success."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def invoke(**options: Any) -> None:
            try:
                code = function(**options)
                if inspect.iscoroutine(code):
                    code = asyncio.run(_until_signalled(code))
            except Refusal as refusal:
                complain(refusal)
                code = Exit.REFUSED
            except (KeyboardInterrupt, asyncio.CancelledError):
                code = Exit.INTERRUPTED
            raise typer.Exit(int(code or Exit.OK))

        return group.command(name)(invoke)

    return register


async def _until_signalled(work: Coroutine[Any, Any, Any]) -> Any:
    """SIGTERM cancels as Ctrl-C does, so that both drain."""
    task = asyncio.current_task()
    assert task is not None
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    return await work


def say(*lines: object, err: bool = False) -> None:
    typer.echo("\n".join(map(as_text, lines)), err=err)


def say_json(text: str) -> None:
    typer.echo(text)


def show(as_json: bool, document: object, lines: Iterable[object]) -> None:
    """A command's result, as JSON or in words."""
    if as_json:
        say_json(to_json(document).decode())
    else:
        say(*lines)


def complain(refusal: Refusal) -> None:
    say(*refusal.cause.split("\n"), f"{refusal.remedy} [{refusal.code}]", err=True)


@contextmanager
def progress_bar(doing: str) -> Iterator[Callable[[int, int], None] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task(doing, total=None)
        yield lambda done, total: progress.update(task, completed=done, total=total or None)


def day_option(help: str) -> Any:
    return typer.Option(metavar="DATE", formats=["%Y-%m-%d"], help=help)


def pairs(option: str, given: list[str] | None, form: str) -> list[tuple[str, str]]:
    """The `NAME=VALUE` arguments of a repeatable option."""
    split = [item.partition("=") for item in given or []]
    if not all(name and equals for name, equals, _ in split):
        raise Refusal("usage", f"An argument of {option} is not of the form {form}.", f"Write {option} {form}.")
    return [(name, value) for name, _, value in split]


def named(option: str, given: list[str] | None, form: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for name, value in pairs(option, given, form):
        if name in found:
            raise Refusal("usage", f"{option} {name[:128]} is given twice.", "Give it once.")
        found[name] = value
    return found


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return as_text(record.getMessage())
