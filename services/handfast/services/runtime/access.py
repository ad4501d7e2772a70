"""How one side, `act` or `read`, reaches one system."""

import re
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, StringConstraints, ValidationInfo

from handfast.contracts.encoding import Model
from handfast.contracts.refusal import Refusal


def beside_config(path: Path, info: ValidationInfo) -> Path:
    return Path(info.context or ".").absolute() / path.expanduser()


def _http_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        sound = False
    if not sound or parts.query or parts.fragment or re.search(r"\s", url):
        raise ValueError("it should be an address such as https://emr.example.org/api, with no query")
    return url.rstrip("/")


def _database_url(url: str, info: ValidationInfo) -> str:
    if url.startswith("sqlite:///"):
        return f"sqlite:///{beside_config(Path(url.removeprefix('sqlite:///')), info)}"
    if not re.match(r"postgres(ql)?(\+psycopg)?://", url):
        raise ValueError("it should be like sqlite:///emr.db or postgresql://user:password@host/emr")
    return "postgresql+psycopg://" + url.partition("://")[2]


LocalPath = Annotated[Path, AfterValidator(beside_config)]
HttpUrl = Annotated[str, AfterValidator(_http_url)]
HeaderName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_-]+$")]
HeaderValue = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[ -~]*$")]


class Access(Model):
    url: HttpUrl | None = Field(None, repr=False)
    headers: dict[HeaderName, HeaderValue] = Field({}, repr=False)
    database: Annotated[str, AfterValidator(_database_url)] | None = Field(None, repr=False)
    timeout: float = Field(10, gt=0, le=3600)  # Of one read. An action's is in its capability.
    concurrency: int | None = Field(None, ge=1, le=10_000)
    options: dict[str, Any] = Field({}, repr=False)  # For the kinds that plug-ins add.

    def require(self, settings: tuple[str, ...], place: str) -> None:
        for name in settings:
            if not (getattr(self, name, None) or self.options.get(name)):
                cause = f"The capability needs `{name}`, which {place} in deploy.yaml does not set."
                raise Refusal("site.not_configured", cause, "Add it there.")
