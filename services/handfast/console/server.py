"""The console's socket, and the web server on it."""

import asyncio
import ipaddress
import socket
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

import uvicorn
from starlette.types import ASGIApp

from handfast.contracts.refusal import Refusal

_DEFAULT_PORTS = {"http": 80, "https": 443}


class Listener:
    """Bound before anything else starts, so that a port in use is refused at once."""

    def __init__(self, host: str, port: int, url: str | None, tls: tuple[Path, Path] | None) -> None:
        local = _is_loopback(host)
        if not local and not (tls and url):
            cause = "People's keys and patients' values would cross the network."
            raise Refusal("console.needs_tls", cause, "Add --tls-cert, --tls-key and --url, or keep to loopback.")
        self._tls = tls
        public = [_origin(url)] if url else []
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
            raise Refusal("console.port", cause, "Choose another with --port.") from None
        port, scheme = self._socket.getsockname()[1], "https" if tls else "http"
        names = [f"[{host}]" if ":" in host else host, "localhost"] if local else []
        self.origins = [*public, *(_origin(f"{scheme}://{name}:{port}") for name in names)]
        self.url = self.origins[0]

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


def _origin(url: str) -> str:
    try:
        parts = urlsplit(url.lower())
        safe = parts.scheme == "https" or (parts.scheme == "http" and _is_loopback(parts.hostname or ""))
        if safe and parts.hostname and parts.path in ("", "/") and "@" not in parts.netloc and parts.port != 0:
            return f"{parts.scheme}://{parts.netloc.removesuffix(f':{_DEFAULT_PORTS[parts.scheme]}')}"
    except ValueError:
        pass
    raise Refusal("usage", "--url is not an https address with no path.", "Write it like https://handfast.example.org.")


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
