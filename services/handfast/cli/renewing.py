"""`renew`."""

from contextlib import AsyncExitStack
from pathlib import Path
from typing import Annotated

import typer

from handfast.cli.authoring import ValidFor, left_behind_lines, length_of_time
from handfast.cli.common import DEPLOY, ConfigOption, Exit, JsonOption, command, say, show
from handfast.cli.lazy import api

commands = typer.Typer()

_RESULTS = {
    "renewed": "Renewed",
    "due": "Would renew",
    "revoked": "Left, since it is revoked:",
    "failed": "Not renewed:",
}


@command(commands)
async def renew(
    folders: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[DIR]...", help="With admissions, bundles, cases and parents. [default: deploy.yaml's]"
        ),
    ] = None,
    within: Annotated[str, typer.Option(metavar="TIME", help="Renew those that end this soon.")] = "7d",
    valid_for: ValidFor = "30d",
    yes: Annotated[
        bool, typer.Option("--yes", help="Agree to --inject, for those that were qualified with it.")
    ] = False,
    revoked_in: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The settings of production, whose revocations count too.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List what is due, and save nothing.")] = False,
    as_json: JsonOption = False,
    config: ConfigOption = DEPLOY,
) -> Exit:
    """Qualify again each admission that is near its end, which makes real saves, and update its parents."""
    soon, lifetime = length_of_time("--within", within), length_of_time("--valid-for", valid_for)
    async with AsyncExitStack() as stack:
        results = await api.renew(
            await stack.enter_async_context(api.connect(config)),
            folders or [],
            within=soon,
            valid_for=lifetime,
            inject=yes,
            revoked_in=await stack.enter_async_context(api.connect(revoked_in)) if revoked_in else None,
            dry_run=dry_run,
            on_result=None if as_json else _tell,
        )
    if as_json or not results:
        show(as_json, results, [f"No admission ends within {within}."])
    return Exit.NOT_VERIFIED if any(each.result == "failed" for each in results) else Exit.OK


def _tell(renewal: "api.Renewal") -> None:
    until = f", which lasts until {renewal.expires_at:%Y-%m-%d %H:%M} UTC" if renewal.expires_at else ""
    verb = {"renewed": "Updated", "due": "Would update"}.get(renewal.result, "Used by")
    say(
        f"{_RESULTS[renewal.result]} {renewal.path}{until}.",
        *(f" - {problem}" for problem in renewal.problems),
        *(f"  {verb} {parent}" for parent in renewal.parents),
        *left_behind_lines(renewal.left_behind),
        err=renewal.result == "failed",
    )
