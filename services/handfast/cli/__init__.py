"""The `handfast` command. Commands import what is slow only when they run, so `--help` is quick."""

import logging

import typer

from handfast.cli import (
    audit,
    authoring,
    backups,
    batches,
    demo,
    deployment,
    finding,
    gateway,
    learning,
    monitoring,
    operations,
    people,
    reconciling,
    renewing,
    running,
)
from handfast.cli.common import TextFormatter

app = typer.Typer(
    help="Hand work between systems of record: admitted steps, saves read back, signed receipts.",
    epilog="Exit 0: verified, or done. 1: ended otherwise. 2: refused before anything happened. "
    "3: waiting for a person.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for group in (
    demo,
    operations,
    learning,
    authoring,
    renewing,
    running,
    batches,
    gateway,
    people,
    reconciling,
    finding,
    audit,
    monitoring,
    deployment,
    backups,
):
    app.add_typer(group.commands)


def main() -> None:
    # Only our own logger: a library's messages can quote a URL or a record.
    handler = logging.StreamHandler()
    handler.setFormatter(TextFormatter())
    logging.getLogger("handfast").addHandler(handler)
    logging.getLogger().addHandler(logging.NullHandler())
    app(prog_name="handfast")
