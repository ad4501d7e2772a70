"""`seal`."""

from pathlib import Path
from typing import Annotated

import typer

from handfast.cli.common import command, say

commands = typer.Typer()


@command(commands)
def seal(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="The Python code, with its code.yaml.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where source.zip and manifest.json go.")],
) -> None:
    """Seal a folder of Python into a reproducible archive and its manifest."""
    from handfast.operations.authoring.code import seal

    sealed = seal(folder, out)
    count = f"{len(sealed.files)} file" + "s" * (len(sealed.files) != 1)
    say(f"Sealed {count} as {sealed.manifest_digest}", f"Wrote {sealed.archive} and {sealed.manifest}")
