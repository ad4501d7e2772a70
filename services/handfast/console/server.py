"""The console's socket, and the names that it answers to."""

from pathlib import Path
from urllib.parse import urlsplit

from handfast.contracts.refusal import Refusal
from handfast.web import listener
from handfast.web.listener import is_loopback

_DEFAULT_PORTS = {"http": 80, "https": 443}


class Listener(listener.Listener):
    def __init__(self, host: str, port: int, url: str | None, tls: tuple[Path, Path] | None) -> None:
        local = is_loopback(host)
        if not local and not (tls and url):
            cause = "People's keys and patients' values would cross the network."
            raise Refusal("console.needs_tls", cause, "Add --tls-cert, --tls-key and --url, or keep to loopback.")
        public = [_origin(url)] if url else []
        super().__init__("console", host, port, tls)
        self.origins = [*public, *(_origin(self.url_at(name)) for name in (host, "localhost") if local)]
        self.url = self.origins[0]


def _origin(url: str) -> str:
    try:
        parts = urlsplit(url.lower())
        safe = parts.scheme == "https" or (parts.scheme == "http" and is_loopback(parts.hostname or ""))
        if safe and parts.hostname and parts.path in ("", "/") and "@" not in parts.netloc and parts.port != 0:
            return f"{parts.scheme}://{parts.netloc.removesuffix(f':{_DEFAULT_PORTS[parts.scheme]}')}"
    except ValueError:
        pass
    raise Refusal("usage", "--url is not an https address with no path.", "Write it like https://handfast.example.org.")
