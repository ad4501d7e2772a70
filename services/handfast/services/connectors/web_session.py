"""A session with a web app: got by posting its sign-in form, and kept in its cookies."""

from collections.abc import Awaitable, Callable, Mapping
from http import HTTPStatus
from typing import Any, TypeAlias
from urllib.parse import unquote

from yarl import URL

from handfast.contracts.refusal import Refusal
from handfast.services.connectors.cookies import Cookies
from handfast.services.connectors.failures import NO_REPLY
from handfast.services.connectors.html_forms import Form, HtmlPage
from handfast.services.connectors.messages import (
    Exchange,
    Reply,
    Request,
    as_answered,
    merged,
)
from handfast.services.connectors.urls import joined, parse_url, same_origin
from handfast.services.site.access import FormSignIn

_MAX_PAGE_BYTES = 4 << 20
_MAX_REDIRECTS = 8
_REDIRECTS = (301, 302, 303, 307, 308)
# Not 500, which some apps give to a stranger, or to a GET of the address where their scripts post a form.
_AWAY = (408, 429, 502, 503, 504)
_AS_A_PAGE = {"Accept": "text/html, */*;q=0.8", "Cache-Control": "no-cache", "Pragma": "no-cache"}

# Makes a request, with the side's other credentials. It refuses any origin but the system's.
Build: TypeAlias = Callable[..., Awaitable[Request]]


class WebSession:
    def __init__(self, settings: FormSignIn, base: str, build: Build, exchange: Exchange) -> None:
        self.usable = False
        self._settings = settings
        self._form_url, self._proof_url = (
            parse_url(base + page if page.startswith("/") else page)
            for page in (settings.path, settings.signed_in.path)
        )
        self._build = build
        self._exchange = exchange
        self._cookies = Cookies()
        self._page = b""  # The latest that could hold a CSRF token.
        self._proof = Reply(HTTPStatus.UNAUTHORIZED, "", (), b"", whole=True)  # The latest from the `signed_in` page.

    async def sign_in(self) -> None:
        """Raises one of NO_REPLY, or a refusal."""
        if await self.is_signed_in():
            cause = "The page under `sign_in.signed_in` is the same for someone who has not signed in."
            raise Refusal("site.not_configured", cause, "Name another, or add text that it `shows` only to a user.")
        to_a_stranger = self._proof
        _check_not_away(to_a_stranger)
        url, reply = await self._follow(self._form_url, await self._ask("GET", self._form_url))
        _check_not_away(reply)
        if reply.is_redirect:
            raise no_session("its page redirects to another origin, or in a circle")
        self._page = reply.body
        form = self._form_to_fill(HtmlPage(reply.body))
        if not same_origin(target := _joined(url, form.action), url):
            raise no_session("its form is sent to another origin")
        csrf_header, csrf_field = self._csrf()
        headers, fields = _from_page(url) | csrf_header, csrf_field | form.preset | self._settings.form
        answer = await self._ask("POST", target, headers, data=fields)
        statuses = f"its page answered HTTP {reply.status} and its form {answer.status}"
        problem = f"{statuses}, but the page under `signed_in` then showed no session"
        rejection = as_answered(no_session(problem), answer)
        try:
            await self._follow(target, answer)  # Some apps set their last cookie on the page that they lead to.
            self.usable = await self.is_signed_in()
        except NO_REPLY:
            if not answer.is_error:
                raise
        if not self.usable:
            # Only an app that went down after it took the form may be sent the password again.
            went_down = not answer.is_error and self._proof.status != to_a_stranger.status
            raise self.failure(problem) if went_down else rejection

    def failure(self, problem: str) -> Refusal:
        """For a session that could not be seen to be alive. It can pass if the app was in no state to say."""
        return as_answered(no_session(problem), self._proof)

    async def is_signed_in(self) -> bool:
        reply = await self._ask("GET", self._proof_url)
        self._proof = reply
        fresh = reply.status == HTTPStatus.OK and reply.headers.get("Age", "0") == "0"
        if fresh and (self._settings.signed_in.shows or "").encode() in reply.body:
            self._page = reply.body
            return True
        self.usable = False
        return False

    async def request(self, method: str, url: URL, headers: Mapping[str, str], **body: Any) -> Request:
        """A request in this session. Pass its reply to `keep_cookies`."""
        if method not in ("GET", "HEAD"):
            csrf_header, csrf_field = self._csrf()
            if self._settings.csrf and not (csrf_header or csrf_field):
                raise no_session("the app gave no CSRF token where `csrf` says")
            headers = merged(headers, _from_page(self._proof_url), csrf_header)
            if body.get("data") is not None:
                body["data"] = {**body["data"], **csrf_field}
        return await self._with_cookies(method, url, headers, **body)

    def keep_cookies(self, request: Request, reply: Reply) -> None:
        self._cookies.keep(request, reply)

    def _form_to_fill(self, page: HtmlPage) -> Form:
        wanted = self._settings.form.keys()
        for form in page.forms:
            if wanted <= form.names:
                return form
        if lacking := [sorted(wanted - form.names) for form in page.forms if form.has_password]:
            raise no_session(f"its form has no field named {lacking[0][0]}")
        return Form("")  # The app's scripts draw its form, so `path` is where they post it.

    def _csrf(self) -> tuple[dict[str, str], dict[str, str]]:
        """The token as a header, and as a field."""
        if (csrf := self._settings.csrf) is None:
            return {}, {}
        if csrf.cookie:
            token = unquote(self._cookies.value_of(csrf.cookie))
        else:
            page = HtmlPage(self._page)
            token = page.meta.get(csrf.meta, "") if csrf.meta else page.inputs.get(csrf.input or "", "")
        if not (token and token.isascii() and token.isprintable()):
            return {}, {}
        return {csrf.header: token.strip()} if csrf.header else {}, {csrf.field: token} if csrf.field else {}

    async def _follow(self, url: URL, reply: Reply) -> tuple[URL, Reply]:
        """By GET alone, so that the password is sent once."""
        for _ in range(_MAX_REDIRECTS):
            if reply.status not in _REDIRECTS or "Location" not in reply.headers:
                break
            if not same_origin(target := _joined(url, reply.headers["Location"]), url):
                break
            url, reply = target, await self._ask("GET", target)
        return url, reply

    async def _ask(self, method: str, url: URL, headers: Mapping[str, str] | None = None, **body: Any) -> Reply:
        request = await self._with_cookies(method, url, {**_AS_A_PAGE, **(headers or {})}, **body)
        reply = await self._exchange(request, _MAX_PAGE_BYTES)
        self.keep_cookies(request, reply)
        return reply

    async def _with_cookies(self, method: str, url: URL, headers: Mapping[str, str], **body: Any) -> Request:
        request = await self._build(method, url, headers, **body)
        self._cookies.add_to(request)
        return request


def no_session(problem: str) -> Refusal:
    return Refusal("auth.no_session", f"Signing in failed: {problem}.", "Check `sign_in` in deploy.yaml.")


def _check_not_away(reply: Reply) -> None:
    if reply.status in _AWAY:
        raise as_answered(no_session(f"the system answered HTTP {reply.status}"), reply)


def _from_page(url: URL) -> dict[str, str]:
    """Over HTTPS, frameworks refuse a form that does not say that it came from their own page."""
    return {"Origin": f"{url.scheme}://{url.raw_authority}", "Referer": str(url)}


def _joined(url: URL, link: str) -> URL:
    try:
        return joined(url, link)
    except ValueError:
        raise no_session("the app gave a link that is not a URL") from None
