"""`watch`."""

import asyncio
from contextlib import AsyncExitStack, suppress
from typing import TYPE_CHECKING, Annotated

import typer

from handfast.cli.common import DEPLOY, ConfigOption, command, say, say_json

if TYPE_CHECKING:
    from handfast.events.views.notices import Notice

commands = typer.Typer()


@command(commands)
async def watch(
    name: Annotated[
        str | None, typer.Option(metavar="MONITOR", help="Keep this monitor's place, and get all that it missed.")
    ] = None,
    kind: Annotated[
        list[str] | None,
        typer.Option(
            help="halt, reconciliation, resolution, approval, overdue, expiry, rejected, alert, recovery, heartbeat"
        ),
    ] = None,
    system: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this system's notices.")] = None,
    process: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this process's notices.")] = None,
    webhook: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            envvar="HANDFAST_WEBHOOK_URL",
            help="Post each notice here, signed with the secret in HANDFAST_WEBHOOK_SECRET.",
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one CloudEvent on each line.")] = False,
    config: ConfigOption = DEPLOY,
) -> None:
    """Show halts, reconciliations and other notices as they happen, until SIGTERM or Ctrl-C."""
    from handfast import api
    from handfast.operations.runs.webhook import Webhook, secret_of_host

    receiver = Webhook(webhook, secret_of_host()) if webhook else None

    async def show(notice: "Notice") -> None:
        if as_json:
            say_json(notice.model_dump_json())
        elif kind or notice.data.kind != "heartbeat":
            say(*_lines(notice))
        if receiver is not None:
            await receiver.send(notice)

    with suppress(asyncio.CancelledError):
        async with AsyncExitStack() as stack:
            if receiver is not None:
                await stack.enter_async_context(receiver)
            await api.watch(
                await stack.enter_async_context(api.connect(config)),
                show,
                name=name,
                kinds=kind or (),
                systems=system or (),
                processes=process or (),
                on_ready=lambda: say("ready: watching for notices", err=True),
            )


def _lines(notice: "Notice") -> list[str]:
    data = notice.data
    place = [data.run_id and f"run {data.run_id}", data.process, data.step and f"{data.step} on {data.system}"]
    headline = f"{notice.time.astimezone():%F %T}  {data.kind}  {', '.join(filter(None, place))}"
    return [headline.rstrip(), f"  {data.cause} [{data.code}]", f"  {data.remedy}"]
