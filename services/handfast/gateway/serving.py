"""Serving the gateway."""

import asyncio
from collections.abc import Callable, Iterable
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path

from handfast.contracts.refusal import Refusal
from handfast.operations.session import Client, Session, StrPath


async def gateway(
    session: Session,
    parents: Iterable[StrPath],
    *,
    host: str = "127.0.0.1",
    port: int = 8471,
    tls_cert: StrPath | None = None,
    tls_key: StrPath | None = None,
    proxies: Iterable[str] = (),
    on_ready: Callable[[str], None] | None = None,
) -> None:
    """Take runs of these parents over HTTP until cancelled. It starts no service.

    With `proxies`, which are addresses or networks, it answers nobody else. `on_ready` gets its address.
    """
    from handfast.gateway.app import GatewayContext, build_app  # FastAPI is slow to import.
    from handfast.gateway.callers import Callers
    from handfast.gateway.runs import Parents, Runs
    from handfast.web.listener import Listener, is_loopback

    client, networks, serving = Client.of(session), list(map(_network, proxies)), asyncio.current_task()
    settings = client.settings
    if tls_key and not tls_cert:
        raise Refusal("usage", "--tls-key is given without its certificate.", "Add --tls-cert.")
    tls = (Path(tls_cert), Path(tls_key or tls_cert)) if tls_cert else None
    if not (is_loopback(host) or tls or networks):
        remedy = "Add --tls-cert and --tls-key, or the --proxy that ends TLS for it, or keep to loopback."
        raise Refusal("gateway.needs_tls", "Tokens and values would cross the network in the clear.", remedy)
    callers = Callers(settings.gateway, production=settings.production)
    served = Parents(settings, map(Path, parents))
    with Listener("gateway", host, port, tls) as listener:
        async with client.open_log() as hosted:
            runs = Runs(client, hosted, is_stopping=lambda: bool(serving and serving.cancelling()))
        app = build_app(GatewayContext(settings.gateway, callers, served, runs), networks)
        ready = None if on_ready is None else lambda: on_ready(listener.url_at(host))
        await listener.serve(app, ready, hosted.bus.check_connected)


def _network(proxy: str) -> IPv4Network | IPv6Network:
    try:
        if (network := ip_network(proxy)).prefixlen:
            return network
    except ValueError:
        pass
    raise Refusal("usage", "--proxy is not the address of a proxy.", "Write it like 10.0.0.5 or 10.0.0.0/24.")
