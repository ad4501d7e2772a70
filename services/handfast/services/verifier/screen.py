"""`kind: ui_readback`: the app's record page, in a session of its own that cannot write."""

from playwright.async_api import Error

from handfast.contracts.capability.reads import UiRead
from handfast.contracts.templates.text import Bindings
from handfast.contracts.values.records import MAX_RECORDS, Table, unreadable
from handfast.services.connectors.chromium import SHOWN, Chromium, Tab
from handfast.services.site.access import Access
from handfast.services.verifier.pages import MAX_PAGES, cut_short
from handfast.services.verifier.reader import Reader

# One call, so that the page cannot change between two rows. `a@href` is an attribute, and `@id` the row's own.
_ROWS = f"""([ready, rows, fields]) => {{
  if (!document.querySelector(ready)) return null;
  const values = (row, field) => {{
    const [, selector, attribute] = field.match(/^(.*?)(?:@([\\w-]+))?$/s);
    const elements = selector ? [...row.querySelectorAll(selector)] : [row];
    return elements.map(attribute ? element => element.getAttribute(attribute) : {SHOWN});
  }};
  return [...document.querySelectorAll(rows)].slice(0, {MAX_RECORDS + 1})
    .map(row => fields.map(field => values(row, field)));
}}"""


class ScreenReader(Reader[UiRead]):
    spec = UiRead
    concurrency = 4

    def __init__(self, access: Access) -> None:
        super().__init__(access)
        self._chromium = Chromium(access)

    async def start(self) -> None:
        await self._chromium.running()

    async def read(self, spec: UiRead, bindings: Bindings, table: Table) -> None:
        path = bindings.url_path(spec.path)
        async with self._chromium.tab(self.access.timeout) as tab:
            try:
                await tab.open(path)
                for _ in range(MAX_PAGES):
                    await _read_page(tab, spec, table)
                    following = tab.page.locator(spec.next or "a[rel~=next]").filter(visible=True).first
                    if not await following.count() or not await following.is_enabled():
                        return
                    await following.click()
            except Error as error:  # Its message quotes the page.
                _check_whole(tab)
                problem = f"the page could not be read ({type(error).__name__})"
                raise tab.classified(unreadable("read.failed", problem)) from None
        raise cut_short(f"it has more than {MAX_PAGES:,} pages")

    async def aclose(self) -> None:
        await self._chromium.aclose()


async def _read_page(tab: Tab, spec: UiRead, table: Table) -> None:
    await tab.settle()
    _check_whole(tab)
    if not await tab.page.locator(spec.ready).count():
        await tab.page.locator(spec.ready).first.wait_for(state="attached")
        await tab.settle()
    rows = await tab.page.evaluate(_ROWS, [spec.ready, spec.rows, list(spec.fields.values())])
    _check_whole(tab)
    if rows is None:
        raise unreadable("read.failed", "the page stopped showing `ready`")
    for row in rows:
        for name, values in zip(spec.fields, row, strict=True):
            if len(values) != 1:
                raise unreadable("read.malformed", f"a row has {len(values)} elements for the field {name}")
        table.add({name: value for name, (value,) in zip(spec.fields, row, strict=True)})


def _check_whole(tab: Tab) -> None:
    """A page whose request for its records failed looks just like a page of no records."""
    if tab.incidents:
        raise tab.classified(unreadable("read.failed", tab.incidents[0].words))
