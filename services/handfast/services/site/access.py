"""How one side, `act` or `read`, reaches one system."""

import re
from collections.abc import Iterable
from functools import partial
from typing import Annotated, Any, Literal, Self
from urllib.parse import unquote, urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, PrivateAttr, StringConstraints, model_validator

from handfast.contracts.capability.reads import one_or_more
from handfast.contracts.documents import Misplaced
from handfast.contracts.encoding import Model
from handfast.contracts.refusal import Refusal
from handfast.services.site.database_url import DatabaseUrl
from handfast.services.site.flow_settings import LocalFlow, RemoteFlow
from handfast.services.site.local_path import Filled, LocalPath
from handfast.services.site.variables import Unset

# The settings that say where a system is, each with those that it is never used without.
_WAYS_IN = {
    "url": ("headers", "basic", "oauth2", "sign_in", "tls", "proxy"),
    "database": (),
    "folder": (),
    "flow": ("env",),
}
# The settings without which a side can still do some of its work.
SEPARABLE = (*_WAYS_IN, *_WAYS_IN["url"], "env", "browser")


def _http_url(url: str, *, query: bool = False, login: bool = False) -> str:
    try:
        parts = urlsplit(url)
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        sound = False
    if not sound or (parts.query and not query) or parts.fragment or re.search(r"[\s\x00-\x1f\x7f]", url):
        aside = "" if query else ", with no query"
        raise ValueError(f"it should be an address such as https://emr.example.org/api{aside}")
    if "@" in parts.netloc and not login:
        raise ValueError("it should hold no user name or password")
    return url


def _proxy_url(url: str) -> str:
    try:
        if urlsplit(_http_url(url, login=True)).path in ("", "/"):
            return url
    except ValueError:
        pass
    raise ValueError("it should be an address such as http://proxy.example.org:3128")


def _page(given: str) -> str:
    try:
        _http_url(f"http://host{given}" if given.startswith("/") else given, query=True)
    except ValueError:
        raise ValueError("it should be a path such as /login, or a whole address") from None
    return given


def _origin(url: str) -> tuple[object, ...]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or {"http": 80, "https": 443}[parts.scheme]


ExactUrl = Annotated[str, AfterValidator(partial(_http_url, query=True))]
HttpUrl = Annotated[str, AfterValidator(lambda url: _http_url(url).rstrip("/"))]
PageAddress = Annotated[str, AfterValidator(_page)]  # A path after `url`, or a whole address on its origin.
HeaderName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_-]+$")]
HeaderValue = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[ -~]*$")]


class Basic(Model):
    user: str = Field(pattern="^[^:]+$")
    password: str = Field(repr=False)


class PrivateKeyJwt(Model):
    """How a client proves itself by a signature (RFC 7523)."""

    key: LocalPath
    key_id: Filled
    algorithm: Literal["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512"] | None = None
    audience: Filled | None = None  # By default, `token_url`.
    jwks_url: ExactUrl | None = None


class OAuth2(Model):
    """The client credentials grant."""

    token_url: ExactUrl = Field(repr=False)
    client_id: str
    client_secret: str | None = Field(None, repr=False)
    private_key_jwt: PrivateKeyJwt | None = None
    scope: Annotated[tuple[str, ...], BeforeValidator(one_or_more)] = ()
    params: dict[str, str] = Field({}, repr=False)  # More fields of the token request, such as `audience`.
    secret_in: Literal["header", "body"] = "header"

    @model_validator(mode="after")
    def _one_proof(self) -> Self:
        if (self.client_secret is None) == (self.private_key_jwt is None):
            raise ValueError("give either `client_secret` or `private_key_jwt`")
        return self


class SignedIn(Model):
    """A page that answers 200, with this text, only to someone who is signed in."""

    path: PageAddress
    shows: Filled | None = None


class Csrf(Model):
    """Where an app gives its CSRF token, and where it wants it back."""

    cookie: Filled | None = None
    meta: Filled | None = None
    input: Filled | None = None
    header: HeaderName | None = None
    field: Filled | None = None

    @model_validator(mode="after")
    def _from_and_to(self) -> Self:
        if sum(map(bool, [self.cookie, self.meta, self.input])) != 1 or not (self.header or self.field):
            raise ValueError("give one of `cookie`, `meta` and `input`, and then `header`, `field` or both")
        return self


class FormSignIn(Model):
    """An app's sign-in form, posted without a browser."""

    path: PageAddress
    form: dict[str, str] = Field(min_length=1, repr=False)
    signed_in: SignedIn
    csrf: Csrf | None = None


class Tls(Model):
    ca: LocalPath | None = None
    cert: LocalPath | None = None
    key: LocalPath | None = None

    @model_validator(mode="after")
    def _key_has_a_certificate(self) -> Self:
        if self.key and not self.cert:
            raise ValueError("a `key` needs its `cert`")
        return self


class SignIn(Model):
    """An app's sign-in form. Its selectors are CSS."""

    path: str = Field(pattern="^/")
    fill: dict[str, str] = Field(repr=False)
    click: str
    ready: str  # Something that only a signed-in page shows.


class Browser(Model):
    program: LocalPath | None = None
    sandbox: bool = True
    sign_in: SignIn | None = None


class Access(Model):
    url: HttpUrl | None = Field(None, repr=False)
    headers: dict[HeaderName, HeaderValue] = Field({}, repr=False)
    basic: Basic | None = Field(None, repr=False)
    oauth2: OAuth2 | None = None
    sign_in: FormSignIn | None = None
    tls: Tls | None = None
    proxy: Annotated[str, AfterValidator(_proxy_url)] | None = Field(None, repr=False)
    browser: Browser = Browser()
    folder: LocalPath | None = None
    env: dict[Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")], str] = Field({}, repr=False)
    database: DatabaseUrl | None = Field(None, repr=False)
    timeout: float = Field(10, gt=0, le=3600)  # Of one read. An action's is in its capability.
    concurrency: int | None = Field(None, ge=1, le=10_000)
    # For OpenAdapt Flow's bundles: how `act` runs them, and the read by which `read` judges them.
    flow: LocalFlow | None = None
    execute: RemoteFlow | None = None
    records: dict[str, Any] | None = None
    options: dict[str, Any] = Field({}, repr=False)  # For the kinds that plug-ins add.
    _unset: dict[str | None, Refusal] = PrivateAttr({})  # By setting. None stands for all of them.

    @model_validator(mode="before")
    @classmethod
    def _password_out_of_url(cls, given: Any) -> Any:
        """Left in the URL, it would be lost at the first next link, and shown to every page's scripts."""
        url = given.get("url") if isinstance(given, dict) and "basic" not in given else None
        if not (found := isinstance(url, str) and re.fullmatch(r"(https?://)([^/?#]*)@(.*)", url)):
            return given
        user, _, password = found[2].partition(":")
        return given | {"url": found[1] + found[3], "basic": {"user": unquote(user), "password": unquote(password)}}

    @model_validator(mode="after")
    def _one_authorization(self) -> Self:
        if sum(map(bool, [self.basic, self.oauth2, "authorization" in map(str.lower, self.headers)])) > 1:
            raise ValueError("give only one of `basic`, `oauth2` and an Authorization header")
        return self

    @model_validator(mode="after")
    def _session_is_its_own(self) -> Self:
        if self.sign_in and "cookie" in map(str.lower, self.headers):
            raise ValueError("give only one of `sign_in` and a Cookie header")
        for page in (self.sign_in.path, self.sign_in.signed_in.path) if self.sign_in else ():
            if self.url and not page.startswith("/") and _origin(page) != _origin(self.url):
                raise Misplaced(("sign_in",), "its pages should have the scheme, host and port of `url`")
        return self

    def lacking(self, setting: str | None, refusal: Refusal) -> Self:
        """This side, on a host that has no value for a variable in one setting, or in the side as a whole."""
        access = self.model_copy(update={setting: Unset(refusal)} if setting and setting not in _WAYS_IN else None)
        access._unset = self._unset | {setting: refusal}
        return access

    @property
    def is_out_of_reach(self) -> bool:
        """Whether unset variables have closed every way in that it had."""
        ways = [way for way in _WAYS_IN if getattr(self, way) or way in self._unset]
        return bool(self._unset) and all(self._unset_for([way]) for way in ways)

    def require(self, settings: tuple[str, ...], place: str) -> None:
        if refusal := self._unset_for(settings):
            raise Refusal.of(refusal.reason)
        for name in settings:
            if not (getattr(self, name, None) or self.options.get(name)):
                cause = f"The capability needs `{name}`, which {place} in deploy.yaml does not set."
                raise Refusal("site.not_configured", cause, "Add it there.")

    def _unset_for(self, settings: Iterable[str]) -> Refusal | None:
        needed = [None, *(name for setting in settings for name in (setting, *_WAYS_IN.get(setting, ())))]
        return next((self._unset[name] for name in needed if name in self._unset), None)
