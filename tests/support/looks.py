"""How a page looks in Chromium: what axe-core finds, and a picture for a person to look at."""

import os
from functools import cache
from pathlib import Path

from tests.support.outside import cached, call

AXE = "axe-core@4.14.1"
SETTING = "HANDFAST_SCREENSHOTS"  # A folder.


@cache
def _axe():
    flags = ["--no-audit", "--no-fund", "--ignore-scripts", "--no-package-lock"]
    folder = cached(AXE.replace("@", "-"), lambda folder: call("npm", "install", *flags, "--prefix", folder, AXE))
    return (folder / "node_modules/axe-core/axe.min.js").read_text()


async def violations(page):
    """Each rule that the page breaks, however slightly, with the first element that does."""
    if not await page.evaluate("'axe' in window"):
        await page.evaluate(_axe())
    found = await page.evaluate("axe.run({resultTypes: ['violations']}).then(result => result.violations)")
    return [(rule["impact"], rule["id"], rule["nodes"][0]["html"][:120]) for rule in found]


async def screenshot(page, name, full_page=True):
    if folder := os.environ.get(SETTING):
        await page.screenshot(path=Path(folder) / f"{name}.png", full_page=full_page)
