"""`demo`."""

import asyncio
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from handfast.cli.common import Exit, command, say

commands = typer.Typer()


@command(commands)
async def demo(
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="A new folder. [default: handfast-demo]")] = None,
    apps: Annotated[bool, typer.Option("--apps", help="In a demo's folder: only run its two apps.")] = False,
) -> Exit:
    """Watch a referral and its charge cross two apps, and three things go wrong."""
    from handfast.demo import story

    if not apps:
        return Exit.OK if await story.tell(out or story.new_folder(), say) else Exit.NOT_VERIFIED
    with suppress(asyncio.CancelledError):
        await story.keep_apps_running(out or Path(), say)
    return Exit.OK
