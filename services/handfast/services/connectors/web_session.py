"""A session with a web app: got by posting its sign-in form, and kept in its cookies."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeAlias
from urllib.parse import unquote

import httpx

from handfast.contracts.refusal import Refusal
from handfast.services.connectors.html_forms import Form, HtmlPage
from handfast.services.connectors.replies import NO_REPLY, Exchange, Reply, as_answered, same_origin
from handfast.services.site.access import FormSignIn

_MAX_PAGE_BYTES = 4 << 20
_MAX_REDIRECTS = 8
# Not 500, which some apps give to a stranger, or to a GET of the address where their scripts post a form.
_AWAY = (408, 429, 502, 503, 504)
_AS_A_PAGE = {"Accept": "text/html, */*;q=0.8", "Cache-Control": "no-cache", "Pragma": "no-cache"}

# Makes a request, with the side's other credentials. It refuses any origin but the system's.
Build: TypeAlias = Callable[..., Awaitable[httpx.Request]]


class WebSession:
    def __init__(self, settings: FormSignIn, base: str, build: Build, exchange: Exchange) -> None:
        self.usable = False
        self._settings = settings
        self._form_url, self._proof_url = (
            httpx.URL(base + page if page.startswith("/") else page)
            for page in (settings.path, settings.signed_in.path)
        )
        self._build = build
        self._exchange = exchange
        self._cookies = httpx.Cookies()
        self._page = b""  # The latest that could hold a CSRF token.
        self._proof = httpx.Response(httpx.codes.UNAUTHORIZED)  # The latest answer of the page under `signed_in`.

    async def sign_in(self) -> None:
        """Raises one of NO_REPLY, or a refusal."""
        if await self.is_signed_in():
            cause = "The page under `sign_in.signed_in` is the same for someone who has not signed in."
            raise Refusal("site.not_configured", cause, "Name another, or add text that it `shows` only to a user.")
        to_a_stranger = self._proof
        _check_not_away(to_a_stranger)
        url, reply = await self._follow(self._form_url, await self._ask("GET", self._form_url))
        _check_not_away(reply.response)
        if reply.response.is_redirect:
            raise no_session("its page redirects to another origin, or in a circle")
        self._page = reply.body
        form = self._form_to_fill(HtmlPage(reply.body))
        if not same_origin(target := _joined(url, form.action), url):
            raise no_session("its form is sent to another origin")
        csrf_header, csrf_field = self._csrf()
        headers, fields = _from_page(url) | csrf_header, csrf_field | form.preset | self._settings.form
        answer = await self._ask("POST", target, headers, data=fields)
        statuses = f"its page answered HTTP {reply.response.status_code} and its form {answer.response.status_code}"
        problem = f"{statuses}, but the page under `signed_in` then showed no session"
        rejection = as_answered(no_session(problem), answer.response)
        try:
            await self._follow(target, answer)  # Some apps set their last cookie on the page that they lead to.
            self.usable = await self.is_signed_in()
        except NO_REPLY:
            if not answer.response.is_error:
                raise
        if not self.usable:
            # Only an app that went down after it took the form may be sent the password again.
            went_down = not answer.response.is_error and self._proof.status_code != to_a_stranger.status_code
            raise self.failure(problem) if went_down else rejection

    def failure(self, problem: str) -> Refusal:
        """For a session that could not be seen to be alive. It can pass if the app was in no state to say."""
        return as_answered(no_session(problem), self._proof)

    async def is_signed_in(self) -> bool:
        reply = await self._ask("GET", self._proof_url)
        self._proof = reply.response
        fresh = reply.response.status_code == httpx.codes.OK and reply.response.headers.get("Age", "0") == "0"
        if fresh and (self._settings.signed_in.shows or "").encode() in reply.body:
            self._page = reply.body
            return True
        self.usable = False
        return False

    async def request(self, method: str, url: httpx.URL, headers: Mapping[str, str], **body: Any) -> httpx.Request:
        """A request in this session. Pass its response to `keep_cookies`."""
        merged = httpx.Headers(headers)
        if method not in ("GET", "HEAD"):
            csrf_header, csrf_field = self._csrf()
            if self._settings.csrf and not (csrf_header or csrf_field):
                raise no_session("the app gave no CSRF token where `csrf` says")
            merged.update(_from_page(self._proof_url) | csrf_header)
            if body.get("data") is not None:
                body["data"] = {**body["data"], **csrf_field}
        return await self._with_cookies(method, url, merged, **body)

    def keep_cookies(self, request: httpx.Request, response: httpx.Response) -> None:
        response.request = request
        self._cookies.extract_cookies(response)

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
            token = unquote(next((each.value or "" for each in self._cookies.jar if each.name == csrf.cookie), ""))
        else:
            page = HtmlPage(self._page)
            token = page.meta.get(csrf.meta, "") if csrf.meta else page.inputs.get(csrf.input or "", "")
        if not (token and token.isascii() and token.isprintable()):
            return {}, {}
        return {csrf.header: token.strip()} if csrf.header else {}, {csrf.field: token} if csrf.field else {}

    async def _follow(self, url: httpx.URL, reply: Reply) -> tuple[httpx.URL, Reply]:
        """By GET alone, so that the password is sent once."""
        for _ in range(_MAX_REDIRECTS):
            if not reply.response.has_redirect_location:
                break
            if not same_origin(target := _joined(url, reply.response.headers["Location"]), url):
                break
            url, reply = target, await self._ask("GET", target)
        return url, reply

    async def _ask(self, method: str, url: httpx.URL, headers: Mapping[str, str] | None = None, **body: Any) -> Reply:
        request = await self._with_cookies(method, url, {**_AS_A_PAGE, **(headers or {})}, **body)
        reply = await self._exchange(request, _MAX_PAGE_BYTES)
        self.keep_cookies(request, reply.response)
        return reply

    async def _with_cookies(
        self, method: str, url: httpx.URL, headers: Mapping[str, str], **body: Any
    ) -> httpx.Request:
        request = await self._build(method, url, headers, **body)
        request.headers.pop("Cookie", None)  # Or the jar would add none.
        self._cookies.set_cookie_header(request)
        return request


def no_session(problem: str) -> Refusal:
    return Refusal("auth.no_session", f"Signing in failed: {problem}.", "Check `sign_in` in deploy.yaml.")


def _check_not_away(response: httpx.Response) -> None:
    if response.status_code in _AWAY:
        raise as_answered(no_session(f"the system answered HTTP {response.status_code}"), response)


def _from_page(url: httpx.URL) -> dict[str, str]:
    """Over HTTPS, frameworks refuse a form that does not say that it came from their own page."""
    return {"Origin": f"{url.scheme}://{url.netloc.decode()}", "Referer": str(url)}


def _joined(url: httpx.URL, link: str) -> httpx.URL:
    try:
        return url.join(link)
    except (httpx.InvalidURL, ValueError):
        raise no_session("the app gave a link that is not a URL") from None
