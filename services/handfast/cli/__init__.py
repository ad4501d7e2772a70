"""The `handfast` command. Most of its time goes into starting, so it imports only what it is about to run."""

import atexit
import gc
import logging
import os
import sys
from collections.abc import Iterable
from importlib import import_module
from importlib.metadata import version
from typing import Annotated

import typer

# The modules that hold commands, in the order of `--help`.
GROUPS = (
    "demo",
    "operations",
    "learning",
    "authoring",
    "renewing",
    "running",
    "batches",
    "gateway",
    "people",
    "reconciling",
    "finding",
    "audit",
    "monitoring",
    "deployment",
    "backups",
    "archives",
)
# The commands that scripts call again and again. These load their own module and no other.
EVERYDAY = {
    **dict.fromkeys(["run", "status", "resume"], "running"),
    **dict.fromkeys(["approve", "decline", "cancel"], "people"),
    "reconcile": "reconciling",
}

_OBJECTS_BETWEEN_COLLECTIONS = 50_000
_BEFORE_THE_FIRST_COLLECTION = 200_000  # Starting makes about half as many, and next to no garbage.

app: typer.Typer  # With every command. It is built when it is asked for.


def __getattr__(name: str) -> typer.Typer:
    if name != "app":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _app_of(GROUPS)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"handfast {version('handfast')}")
        raise typer.Exit


def _options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")] = False,
) -> None:
    """Those that come before a command."""


def _app_of(groups: Iterable[str]) -> typer.Typer:
    app = typer.Typer(
        help="Hand work between systems of record: admitted steps, saves read back, signed receipts.",
        epilog="Exit 0: verified, or done. 1: ended otherwise. 2: refused before anything happened. "
        "3: waiting for a person.",
        callback=_options,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    for group in groups:
        app.add_typer(import_module(f"{__name__}.{group}").commands)
    return app


def main() -> None:
    gc.set_threshold(_BEFORE_THE_FIRST_COLLECTION)
    gc.callbacks.append(lambda *_: gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS))
    atexit.register(gc.freeze)  # The interpreter would search every module for garbage, only to exit.
    # Looking for them reads every installed package's metadata, and one that is found would be shown every value.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    from handfast.cli.common import TextFormatter

    # Only our own logger: a library's messages can quote a URL or a record.
    handler = logging.StreamHandler()
    handler.setFormatter(TextFormatter())
    logging.getLogger("handfast").addHandler(handler)
    logging.getLogger().addHandler(logging.NullHandler())
    own_group = EVERYDAY.get("".join(sys.argv[1:2]))
    _app_of([own_group] if own_group else GROUPS)(prog_name="handfast")
