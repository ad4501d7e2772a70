"""The parts of the manual that the code already knows. A page marks each one:

    <!-- generated: NAME -->
    What a reader of the repository sees.
    <!-- end -->

A build fills them all in afresh. `python -m tests.docs.generated` also writes the short ones into the pages.
"""

import re

from tests.docs.generated import codes, commands, lifecycles, settings

KEPT_IN_PAGES = {"commands": commands.summary, "lifecycles": lifecycles.diagrams, "settings": settings.tables}
ALL = KEPT_IN_PAGES | {
    "codes": codes.tables,
    "flags": commands.flags,
    "api": lambda: "::: handfast.api",  # For mkdocstrings.
    "plugins": lambda: "::: handfast.api.plugins",
}
PART = re.compile(r"^<!-- generated: (\w+) -->\n.*?^<!-- end -->$", re.DOTALL | re.MULTILINE)


def filled(page: str, parts) -> str:
    def fill(found):
        name = found[1]
        if name not in ALL:
            raise LookupError(f"Nothing generates {name!r}. There are: {', '.join(ALL)}.")
        return f"<!-- generated: {name} -->\n\n{parts[name]()}\n\n<!-- end -->" if name in parts else found[0]

    return PART.sub(fill, page)
