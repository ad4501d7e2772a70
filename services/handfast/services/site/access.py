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
    """A user and password in `url` mean the same."""
    password: str = Field(repr=False)
    """That user's."""


class PrivateKeyJwt(Model):
    """How a client proves itself by a signature (RFC 7523)."""

    key: LocalPath
    """An unencrypted RSA or EC key, as PEM. It is read for each token, so it can be replaced without a restart."""
    key_id: Filled
    """The `kid` under which the server knows the public key."""
    algorithm: Literal["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512"] | None = None
    """By default RS384, or the ES algorithm of the key's curve. SMART asks for RSA or P-384."""
    audience: Filled | None = None
    """The assertion's `aud`. By default, `token_url`."""
    jwks_url: ExactUrl | None = None
    """Sent as `jku`, if given."""


class OAuth2(Model):
    """The client credentials grant."""

    token_url: ExactUrl = Field(repr=False)
    """It may have a query."""
    client_id: str
    """As the server knows this client."""
    client_secret: str | None = Field(None, repr=False)
    """Sent by HTTP Basic, form-encoded as RFC 6749 says."""
    private_key_jwt: PrivateKeyJwt | None = None
    """In place of a secret: a signed assertion (RFC 7523), as SMART Backend Services requires."""
    scope: Annotated[tuple[str, ...], BeforeValidator(one_or_more)] = ()
    """Text or a list."""
    params: dict[str, str] = Field({}, repr=False)
    """More fields of the token request, such as `audience`."""
    secret_in: Literal["header", "body"] = "header"
    """`body` suits a server that does not decode the header."""

    @model_validator(mode="after")
    def _one_proof(self) -> Self:
        if (self.client_secret is None) == (self.private_key_jwt is None):
            raise ValueError("give either `client_secret` or `private_key_jwt`")
        return self


class SignedIn(Model):
    """A page that answers 200, with this text, only to someone who is signed in."""

    path: PageAddress
    """It follows `url`, or is a whole address on the same origin."""
    shows: Filled | None = None
    """If strangers also get a 200: text that only a user sees, as spelled in its HTML."""


class Csrf(Model):
    """Where an app gives its CSRF token, and where it wants it back."""

    cookie: Filled | None = None
    """The cookie that holds the token."""
    meta: Filled | None = None
    """Or the name of a `meta` element on the `signed_in` page."""
    input: Filled | None = None
    """Or that of an `input` element there."""
    header: HeaderName | None = None
    """The header in which to send it back."""
    field: Filled | None = None
    """The field of an action's `form` in which to send it back."""

    @model_validator(mode="after")
    def _from_and_to(self) -> Self:
        if sum(map(bool, [self.cookie, self.meta, self.input])) != 1 or not (self.header or self.field):
            raise ValueError("give one of `cookie`, `meta` and `input`, and then `header`, `field` or both")
        return self


class FormSignIn(Model):
    """An app's sign-in form, posted without a browser."""

    path: PageAddress
    """The page with the form or, if scripts draw it, where they post it. After `url`, or whole on the same origin."""
    form: dict[str, str] = Field(min_length=1, repr=False)
    """What to fill in, by field name. The form's hidden fields are sent too."""
    signed_in: SignedIn
    """A page that answers 200 only within a session."""
    csrf: Csrf | None = None
    """Where the app gives its CSRF token, and where it wants it back."""


class Tls(Model):
    ca: LocalPath | None = None
    """The only authorities to believe."""
    cert: LocalPath | None = None
    """For mutual TLS, as PEM."""
    key: LocalPath | None = None
    """That certificate's key, as unencrypted PEM."""

    @model_validator(mode="after")
    def _key_has_a_certificate(self) -> Self:
        if self.key and not self.cert:
            raise ValueError("a `key` needs its `cert`")
        return self


class SignIn(Model):
    """An app's sign-in form. Its selectors are CSS."""

    path: str = Field(pattern="^/")
    """The page with the form."""
    fill: dict[str, str] = Field(repr=False)
    """What to type, by CSS selector."""
    click: str
    """The button that sends it."""
    ready: str
    """Something that only a signed-in page shows."""


class Browser(Model):
    program: LocalPath | None = None
    """By default `chromium`, `chromium-browser` or `google-chrome` on PATH, then Playwright's own."""
    sandbox: bool = True
    """`false` where Chromium cannot have its sandbox, as in many containers. It is always off for root."""
    sign_in: SignIn | None = None
    """The app's form. Every action and every read starts a new session, and signs in again."""


class Access(Model):
    url: HttpUrl | None = Field(None, repr=False)
    """The base of every path of `http`, `rest`, `graphql`, `fhir`, `browser` and `ui_readback`."""
    headers: dict[HeaderName, HeaderValue] = Field({}, repr=False)
    """Such as `Authorization`. They win over a capability's own."""
    basic: Basic | None = Field(None, repr=False)
    """HTTP Basic authentication."""
    oauth2: OAuth2 | None = None
    """The client credentials grant."""
    sign_in: FormSignIn | None = None
    """A form and a session cookie, without a browser."""
    tls: Tls | None = None
    """For `url` and `token_url`."""
    proxy: Annotated[str, AfterValidator(_proxy_url)] | None = Field(None, repr=False)
    """Such as `http://user:${PASSWORD}@proxy.example.org:3128`. Proxy variables in the environment are ignored."""
    browser: Browser = Browser()
    """For `browser` and `ui_readback`."""
    folder: LocalPath | None = None
    """The base of every path of `file` and `mail`. It must exist."""
    env: dict[Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")], str] = Field({}, repr=False)
    """Environment variables for a `command`, Chromium or Flow."""
    database: DatabaseUrl | None = Field(None, repr=False)
    """The URL of the database, for `sql`."""
    timeout: float = Field(10, gt=0, le=3600)
    """Seconds for one read with all its pages, one token request, one sign-in, or one browser step."""
    concurrency: int | None = Field(None, ge=1, le=10_000)
    """How many actions or reads of each kind go on at once. Each kind has its own default."""
    flow: LocalFlow | None = None
    """Under `act`: runs OpenAdapt Flow's bundles on this host."""
    execute: RemoteFlow | None = None
    """Under `act`: runs them through the Execute API at `url`."""
    records: dict[str, Any] | None = None
    """Under `read`: the read by which Flow's bundles are judged, written as in a capability."""
    options: dict[str, Any] = Field({}, repr=False)
    """For the kinds that plug-ins add."""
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
        if not (unset := self._unset):
            return None
        needed = [None, *(name for setting in settings for name in (setting, *_WAYS_IN.get(setting, ())))]
        return next((unset[name] for name in needed if name in unset), None)
