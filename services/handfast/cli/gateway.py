"""`gateway`."""

import asyncio
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from handfast.cli.common import DEPLOY, ConfigOption, PortOption, TlsCertOption, TlsKeyOption, command, say
from handfast.cli.lazy import api

commands = typer.Typer()


@command(commands)
async def gateway(
    parents: Annotated[list[Path], typer.Argument(metavar="PARENT...", help="The folders of the parents to serve.")],
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Any other than loopback needs TLS or --proxy.")
    ] = "127.0.0.1",
    port: PortOption = 8471,
    tls_cert: TlsCertOption = None,
    tls_key: TlsKeyOption = None,
    proxy: Annotated[
        list[str] | None, typer.Option(metavar="ADDRESS", help="Answer only this proxy, or network. Repeatable.")
    ] = None,
    config: ConfigOption = DEPLOY,
) -> None:
    """Let other systems start runs over HTTP, until SIGTERM or Ctrl-C."""
    with suppress(asyncio.CancelledError):
        async with api.connect(config) as session:
            await api.gateway(
                session,
                parents,
                host=host,
                port=port,
                tls_cert=tls_cert,
                tls_key=tls_key,
                proxies=proxy or (),
                on_ready=lambda url: say(f"ready: the gateway is at {url}"),
            )
