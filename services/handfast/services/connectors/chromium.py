"""One tab on one origin, in a Chromium that has no network of its own.

Each request that the tab makes is handed to the system's `Endpoint`, redirects included. So credentials
and limits are the same as for any other kind, and Chromium cannot send a form again after a
dropped connection, as it may when left alone. `PageWrites` keeps the page's own script from doing so.
"""

import asyncio
import base64
import os
import shutil
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from typing import Any, Literal, NamedTuple, TypeAlias

from playwright.async_api import Browser, CDPSession, Dialog, Error, Page, Playwright, async_playwright

from handfast.contracts.refusal import Refusal, Transient
from handfast.contracts.values.records import MAX_READ_BYTES
from handfast.services.connectors.failures import NO_REPLY, error_can_pass, passing, status_can_pass
from handfast.services.connectors.http import Endpoint
from handfast.services.connectors.messages import retry_after
from handfast.services.connectors.page_writes import PageWrites, Write
from handfast.services.connectors.programs import environment
from handfast.services.connectors.urls import parse_url
from handfast.services.site.access import Access, SignIn

_PROGRAMS = ("chromium", "chromium-browser", "google-chrome")
_NO_NETWORK = ["--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server"]
_READS = ("GET", "HEAD")
_CARRIES_RECORDS = ("Document", "Fetch", "XHR")
_DRAWS_THE_PAGE = (*_CARRIES_RECORDS, "Script")
_OF_THE_WIRE = ("content-encoding", "content-length", "transfer-encoding")
_IDLE_S = 0.25
_POLL_S = 0.025
_SHARE_FOR_SIGNING_IN = 0.95  # It must end before the caller's own time does, to say why it failed.

# What a person sees in an element: a field's value, or else its text.
SHOWN = "element => element.matches('input, select, textarea') ? element.value : element.innerText.trim()"


IncidentKind: TypeAlias = Literal["popup", "foreign", "write", "withheld", "unanswered", "error"]


class Incident(NamedTuple):
    kind: IncidentKind
    words: str  # They hold no value.


class Chromium:
    """Started on first use, and again if it dies. Tabs share nothing but the process."""

    def __init__(self, access: Access) -> None:
        self._access = access
        self._endpoint = Endpoint(access)
        self._playwright: Playwright | None = None
        self._browser: Browser | None = None
        self._starting = asyncio.Lock()

    @asynccontextmanager
    async def tab(self, seconds: float) -> AsyncIterator["Tab"]:
        """A new session, signed in, that cannot write. The caller gives up after `seconds`."""
        signed_in_by = asyncio.get_running_loop().time() + seconds * _SHARE_FOR_SIGNING_IN
        context = await (await self.running()).new_context(service_workers="block", accept_downloads=False)
        try:
            context.set_default_timeout(self._access.timeout * 1000)
            page = await context.new_page()
            tab = Tab(page, await context.new_cdp_session(page), self._endpoint, self._access.timeout)
            try:
                await tab.guard()
                if self._access.browser.sign_in:
                    await tab.sign_in(self._access.browser.sign_in, signed_in_by)
                yield tab
            finally:
                tab.cut_off()
        finally:
            with suppress(Error):
                await context.close()

    async def aclose(self) -> None:
        if self._browser:
            with suppress(Error):
                await self._browser.close()
        if self._playwright:
            await self._playwright.stop()
        await self._endpoint.aclose()

    async def running(self) -> Browser:
        async with self._starting:
            if self._browser is None or not self._browser.is_connected():
                settings = self._access.browser
                self._playwright = self._playwright or await async_playwright().start()
                try:
                    self._browser = await self._playwright.chromium.launch(
                        executable_path=settings.program or next(filter(None, map(shutil.which, _PROGRAMS)), None),
                        chromium_sandbox=settings.sandbox and os.geteuid() != 0,  # As root it cannot have one.
                        args=_NO_NETWORK,
                        env={**environment(self._access.env)},
                        handle_sigint=False,  # A service that is told to stop lets a save finish first.
                        handle_sigterm=False,
                        handle_sighup=False,
                    )
                except Error:
                    remedy = "Install it or set `browser.program`. A container may need `browser.sandbox: false`."
                    raise Refusal("site.not_installed", "Chromium did not start.", remedy) from None
            return self._browser


class Tab:
    def __init__(self, page: Page, devtools: CDPSession, endpoint: Endpoint, patience_s: float) -> None:
        self.page = page
        self.may_write = False
        self.writes: PageWrites | None = None  # Set for an action, once it has signed in.
        self.incidents: list[Incident] = []
        self._devtools = devtools
        self._endpoint = endpoint
        self._patience_s = patience_s
        self._in_flight: set[asyncio.Task[None]] = set()
        self._writing = asyncio.Lock()
        self._writes_by_request: dict[str, Write] = {}
        self._requests = 0
        self._cut_off = False
        self._outage: float | None = None  # Once a request has failed in a way that can pass: its `Retry-After`.
        self._write_was_answered = False

    async def guard(self) -> None:
        self.page.context.on("page", self._on_popup)
        self.page.on("dialog", self._on_dialog)
        self.page.on("websocket", lambda _: self._note("unanswered", "the page needs a WebSocket"))
        self._devtools.on("Page.windowOpen", lambda _: self._note("popup", "the page opened a pop-up or a new tab"))
        self._devtools.on("Fetch.requestPaused", self._on_request)
        await self._devtools.send("Page.enable")
        await self._devtools.send("Fetch.enable")

    def cut_off(self) -> None:
        """From now on, nothing leaves the tab."""
        self._cut_off = True
        for task in self._in_flight:
            task.cancel()

    def classified(self, refusal: Refusal) -> Refusal:
        """The refusal, as one that can pass if the system failed the page, or still keeps it waiting."""
        return passing(refusal, self._outage or 0) if self._outage is not None or self._in_flight else refusal

    async def sign_in(self, form: SignIn, deadline: float) -> None:
        try:
            async with asyncio.timeout_at(deadline):
                await self.open(form.path)
                for selector, text in form.fill.items():
                    await self.page.locator(selector).fill(text)
                self.may_write = True
                await self.page.locator(form.click).click()
                await self.page.locator(form.ready).wait_for()
                await self.settle()
        except (Error, TimeoutError):
            cause = "Signing in did not lead to a page that shows `ready`."
            refusal = Refusal("auth.sign_in", cause, "Check the system, and `browser.sign_in` in deploy.yaml.")
            # The answer may have been that the password is wrong.
            raise refusal if self._write_was_answered else self.classified(refusal) from None
        self.may_write, self._outage = False, None
        self.incidents = [incident for incident in self.incidents if incident.kind == "popup"]

    async def open(self, path: str) -> None:
        await self.page.goto(str(self._endpoint.url(path)))

    async def settle(self) -> None:
        """Wait until the page has had its replies, and asks for nothing more."""
        while True:
            if self._in_flight:
                await asyncio.wait(self._in_flight)
            seen = self._requests
            await self.page.wait_for_load_state()
            await asyncio.sleep(_IDLE_S)
            if seen == self._requests and not self._in_flight:
                return

    async def mismatch(self, expected: Mapping[str, str]) -> str | None:
        """The first selector that does not come to be one visible element that shows just its text."""
        give_up_at = asyncio.get_running_loop().time() + self._patience_s
        while True:
            wrong = None
            for selector, text in expected.items():
                shown = None
                with suppress(Error):  # The page may be between two documents.
                    shown = (
                        await self.page.locator(selector).filter(visible=True).evaluate_all(f"all => all.map({SHOWN})")
                    )
                wrong = wrong or (None if text and shown == [text] else selector)
            if wrong is None or asyncio.get_running_loop().time() >= give_up_at:
                return wrong
            await asyncio.sleep(_POLL_S)

    def _note(self, kind: IncidentKind, words: str) -> None:
        self.incidents.append(Incident(kind, words))
        if kind == "popup":
            self.may_write = False

    async def _on_popup(self, page: Page) -> None:
        self._note("popup", "the page opened a pop-up or a new tab")
        with suppress(Error):
            await page.close()

    async def _on_dialog(self, dialog: Dialog) -> None:
        self._note("popup", "the page opened a dialog")
        with suppress(Error):
            await dialog.dismiss()

    def _on_request(self, event: dict[str, Any]) -> None:
        if not self._cut_off:
            self._requests += 1
            self._in_flight.add(task := asyncio.create_task(self._answer(event)))
            task.add_done_callback(self._in_flight.discard)

    async def _answer(self, event: dict[str, Any]) -> None:
        if self.writes is None:
            await self._deliver(event, await self._forward(event))
        elif write := self._writes_by_request.get(event.get("redirectedRequestId", "")):
            # To the page, this is still the reply to its write.
            await self._carry(event, self.writes, write)
        elif write := self._write_in(event, self.writes):
            # One at a time, or a second try could leave before the first was known to be lost.
            async with self._writing:
                if why := self.writes.why_withheld(write):
                    await self._deliver(event, Incident("withheld", why), noted=True)
                else:
                    await self._carry(event, self.writes, write)
        elif self.may_write and event["request"]["method"] == "GET":
            await self._carry_get(event, self.writes)
        else:
            await self._deliver(event, await self._forward(event))

    def _write_in(self, event: dict[str, Any], writes: PageWrites) -> Write | None:
        """None for a read, and for a request that will be refused unsent."""
        asked = event["request"]
        with suppress(ValueError, KeyError):
            if asked["method"] not in _READS and self.may_write and self._endpoint.is_own(parse_url(asked["url"])):
                return writes.asked(asked["method"], asked["url"], _body_of(asked), asyncio.get_running_loop().time())
        return None

    async def _carry(self, event: dict[str, Any], writes: PageWrites, write: Write) -> None:
        self._writes_by_request[event["requestId"]] = write
        status = None
        try:
            status = await self._deliver(event, await self._forward(event), noted=True)
        finally:
            writes.ended(write, status)

    async def _carry_get(self, event: dict[str, Any], writes: PageWrites) -> None:
        url = event["request"]["url"]
        if writes.repeats_lost_get(url):
            await self._deliver(event, Incident("withheld", "a GET that may have saved was not sent again"), noted=True)
        else:
            writes.get_ended(url, await self._deliver(event, await self._forward(event)))

    async def _deliver(
        self, event: dict[str, Any], result: dict[str, Any] | Incident, noted: bool = False
    ) -> int | None:
        """Returns the reply's status, if the page got one. An incident is `noted` even for a beacon or an image."""
        carries_records = event["resourceType"] in _CARRIES_RECORDS
        with suppress(Error):  # The page may have moved on, or aborted the request.
            if isinstance(result, Incident):
                if noted or carries_records:
                    self._note(*result)
                # Not "Failed": Chromium would show an error page, and reload it.
                await self._devtools.send(
                    "Fetch.failRequest", {"requestId": event["requestId"], "errorReason": "Aborted"}
                )
                return None
            status: int = result["responseCode"]
            if status >= HTTPStatus.BAD_REQUEST and carries_records:
                self._note("error", f"the system answered HTTP {status}")
            await self._devtools.send("Fetch.fulfillRequest", {"requestId": event["requestId"], **result})
            return status
        return None

    async def _forward(self, event: dict[str, Any]) -> dict[str, Any] | Incident:
        asked = event["request"]
        if event["resourceType"] == "EventSource":  # It never ends, so the page would never settle.
            return Incident("unanswered", "the page needs a stream of events")
        if asked["method"] not in _READS and not self.may_write:
            return Incident("write", f"the page tried to send a {asked['method'][:7]} while it may only read")
        if asked["method"] not in _READS and "redirectedRequestId" in event:
            return Incident("write", "a redirect asked for a form to be sent again")
        headers = {**asked["headers"], "Cache-Control": "no-cache", "Pragma": "no-cache"}
        try:
            if not self._endpoint.is_own(url := parse_url(asked["url"])):
                return Incident("foreign", "the page turned to another origin")
            request = await self._endpoint.request(asked["method"], url, headers, content=_body_of(asked) or None)
            reply = await self._endpoint.send(request, MAX_READ_BYTES)
        except (*NO_REPLY, Refusal, ValueError, KeyError) as error:
            if error_can_pass(error) and event["resourceType"] in _DRAWS_THE_PAGE:
                self._outage = error.retry_after if isinstance(error, Transient) else 0
            return Incident("unanswered", f"a request got no whole reply ({type(error).__name__})")
        if not status_can_pass(reply.status):
            self._write_was_answered |= asked["method"] not in _READS
        elif event["resourceType"] in _DRAWS_THE_PAGE:
            self._outage = retry_after(reply)
        if not reply.whole:
            return Incident("unanswered", f"a reply is larger than {MAX_READ_BYTES >> 20} MiB")
        if self.writes and event["resourceType"] in _DRAWS_THE_PAGE:
            self.writes.page_received(reply.body)
        return {
            "responseCode": reply.status,
            "responsePhrase": reply.phrase or "Unnamed",
            "responseHeaders": [
                {"name": name, "value": value} for name, value in reply.header_lines if name not in _OF_THE_WIRE
            ],
            "body": base64.b64encode(reply.body).decode(),
        }


def _body_of(request: dict[str, Any]) -> bytes:
    return b"".join(base64.b64decode(part["bytes"]) for part in request.get("postDataEntries", []))
