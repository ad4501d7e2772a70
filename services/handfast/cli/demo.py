"""`demo`."""

import asyncio
import os
import sys
import threading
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
    console: Annotated[bool, typer.Option("--console", help="Open the console on a morning's work.")] = False,
) -> Exit:
    """Watch a referral and its charge cross two apps, and three things go wrong."""
    from handfast.demo import day, story

    if not apps and not console:
        return Exit.OK if await story.tell(out or story.new_folder(), say) else Exit.NOT_VERIFIED
    with suppress(asyncio.CancelledError):
        if console:
            await day.open_console(out or story.new_folder(), say, _show_in_a_browser)
        else:
            await story.keep_apps_running(out or Path(), say)
    return Exit.OK


def _show_in_a_browser(link: str) -> None:
    import webbrowser

    # With no desktop, a text browser would take over the terminal, and use up the link.
    desktop = sys.platform == "darwin" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    if desktop and sys.stdout.isatty():
        threading.Thread(target=webbrowser.open, args=(link,), daemon=True).start()
