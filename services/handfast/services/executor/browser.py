"""`kind: browser`: a form, filled in before the claim with writes blocked, and saved after it."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from playwright.async_api import Error

from handfast.contracts.capability.actions import BrowserAction, BrowserStep
from handfast.contracts.refusal import Refusal
from handfast.contracts.templates.text import Bindings
from handfast.services.connectors.chromium import SHOWN, Chromium, Tab
from handfast.services.connectors.page_writes import PageWrites
from handfast.services.executor.sender import Report, Send, Sender
from handfast.services.site.access import Access
from handfast.services.site.bundles import Bundle

_LOOK_AT_THE_APP = "Open the page yourself, and compare it with the action's steps."
_QUICK_CHECK_S = 2

Move: TypeAlias = Callable[[Tab], Awaitable[object]]


class BrowserSender(Sender[BrowserAction]):
    spec = BrowserAction
    concurrency = 4

    def __init__(self, access: Access) -> None:
        super().__init__(access)
        self._chromium = Chromium(access)

    @asynccontextmanager
    async def prepare(self, action: BrowserAction, bindings: Bindings, bundle: Bundle) -> AsyncIterator[Send]:
        # Every value is filled in now, so that one that cannot be used stops the step before effect.
        steps = [_move(step, bindings) for step in action.steps]
        save = [_move(step, bindings) for step in action.save]
        reopen = action.reopen and bindings.url_path(action.reopen)
        await self._chromium.running()
        async with AsyncExitStack() as held:
            tab, seconds = None, bundle.capability.timeout
            try:
                async with asyncio.timeout(seconds):
                    tab = await held.enter_async_context(self._chromium.tab(seconds))
                    tab.writes = PageWrites(_typed(action, bindings))
                    await _perform(tab, "steps", steps)
            except TimeoutError:
                cause = "The steps before the save took longer than the capability's `timeout`."
                refusal = Refusal("browser.step_failed", cause, _LOOK_AT_THE_APP)
                raise tab.classified(refusal) if tab else refusal from None
            yield partial(_save, tab, steps[-1], save, reopen, action.shown)

    async def aclose(self) -> None:
        await self._chromium.aclose()


def _typed(action: BrowserAction, bindings: Bindings) -> Iterator[str]:
    for step in (*action.steps, *action.save):
        yield from bindings.texts(step.fill or step.select or {}).values()


def _move(step: BrowserStep, bindings: Bindings) -> Move:
    path = step.open and bindings.url_path(step.open)
    fill, select = bindings.texts(step.fill or {}), bindings.texts(step.select or {})
    check = {selector: bindings.text(template) for selector, template in (step.check or {}).items()}

    async def move(tab: Tab) -> None:
        if path:
            await tab.open(path)
        for selector, text in fill.items():
            await tab.page.locator(selector).fill(text)
        for selector, text in select.items():
            await tab.page.locator(selector).select_option(text)
        if step.click:
            if tab.writes:
                tab.writes.before_click()
            await tab.page.locator(step.click).click()
        if check and (wrong := await tab.mismatch(check)):
            cause = f"The screen does not show the expected record: {wrong} is absent, repeated or different."
            raise tab.classified(Refusal("browser.wrong_record", cause, _LOOK_AT_THE_APP))

    return move


async def _perform(tab: Tab, part: str, moves: Sequence[Move]) -> None:
    for number, move in enumerate(moves, 1):
        try:
            await move(tab)
            if number == len(moves):
                await tab.settle()
        except Error as error:  # Its message quotes the page.
            cause = f"Step {number} of `{part}` failed ({type(error).__name__})."
            raise tab.classified(Refusal("browser.step_failed", cause, _LOOK_AT_THE_APP)) from None
        finally:
            _check_incidents(tab)


def _check_incidents(tab: Tab) -> None:
    for kind, words in tab.incidents:
        if kind in ("popup", "foreign", "write"):
            raise Refusal(f"browser.{kind}", f"The browser stopped, because {words}.", _LOOK_AT_THE_APP)


async def _save(tab: Tab, check: Move, moves: Sequence[Move], reopen: str | None, shown: str, seconds: float) -> Report:
    report = Report("unanswered", "The page was still busy when its time ran out, and was cut off.")
    try:
        async with asyncio.timeout(seconds):
            try:
                await check(tab)  # The page has been live while the claim was made.
                _check_incidents(tab)
                tab.incidents.clear()
                tab.may_write = True
                await _perform(tab, "save", moves)
            except Refusal as refusal:
                report = Report("failed", refusal.cause)
            else:
                report = _outcome(tab)
            tab.may_write = False
            with suppress(Error):
                if reopen:
                    await tab.open(reopen)
                    await tab.settle()
                text = await tab.page.locator(shown).first.evaluate(SHOWN, timeout=_QUICK_CHECK_S * 1000)
                report = replace(report, detail=text, screen_rank=3 if reopen else 4)
    except TimeoutError:
        pass
    finally:
        tab.cut_off()
    return report


def _outcome(tab: Tab) -> Report:
    if not tab.incidents:
        return Report("replied", "The page took the save.")
    kind, words = tab.incidents[0]
    if kind != "withheld" and any(incident.kind == "withheld" for incident in tab.incidents):
        words += ", and the page's later writes were not sent"
    return Report("unanswered" if kind == "unanswered" else "failed", f"During the save, {words}.")
