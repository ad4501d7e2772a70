"""A socket, and the web server on it."""

import asyncio
import ipaddress
import socket
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import uvicorn
from starlette.types import ASGIApp

from handfast.contracts.refusal import Refusal


class Listener:
    """Bound before anything else starts, so that a port in use is refused at once."""

    def __init__(self, name: str, host: str, port: int, tls: tuple[Path, Path] | None) -> None:
        self._tls = tls
        try:
            if tls:
                ssl.create_default_context(ssl.Purpose.CLIENT_AUTH).load_cert_chain(*tls, password="")
        except OSError as error:
            cause = f"Cannot load the certificate and its key: {error.strerror}."
            raise Refusal("config.tls", cause, "Check that they exist and are in unencrypted PEM form.") from None
        try:
            self._socket = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        except OSError as error:
            cause = f"Cannot listen on {host}, port {port}: {(error.strerror or '').partition(' (')[0]}."
            raise Refusal(f"{name}.port", cause, "Choose another with --port.") from None
        # asyncio sets this only on sockets of its own making. Without it, a reply's body waits 40 ms behind its head.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def url_at(self, host: str) -> str:
        name = f"[{host}]" if ":" in host else host
        return f"{'https' if self._tls else 'http'}://{name}:{self._socket.getsockname()[1]}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close()

    async def serve(self, app: ASGIApp, on_ready: Callable[[], None] | None, check: Callable[[], None]) -> None:
        """Serve until cancelled, or until `check` raises. Requests in flight are then let finish."""
        certificate, key = self._tls or (None, None)
        config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,  # A search's address holds what was searched for.
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=5,
            ssl_certfile=certificate,
            ssl_keyfile=key,
        )
        server = _Server(config)
        serving = asyncio.create_task(server.serve([self._socket]))
        try:
            if on_ready:
                on_ready()  # The socket is listening already, so an early request only waits.
            while not (await asyncio.wait([serving], timeout=1))[0]:
                check()
        finally:
            server.should_exit = True
            await serving


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # Signals are the command's to handle.


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
