"""Which steps take turns. Sharing a turn needlessly is the safe mistake."""

import re
import unicodedata

from handfast.contracts.capability.definition import Interface
from handfast.contracts.templates.text import Bindings

_LEADING_ZEROS = re.compile(r"(?<![0-9])0+(?=[0-9])")


def scope_text(interface: Interface, bindings: Bindings) -> str:
    """One spelling for all the scopes that the system may take for the same.

    Systems often ignore case and padding, so every scope does. A loose one ignores whatever any `stored_as` rule can.
    """
    if not interface.loose_scope:
        return bindings.text(interface.scope or "", lambda value: value.canonical.strip().casefold())
    text = bindings.text(interface.scope or "", lambda value: value.canonical)
    for _ in range(2):  # Each of the two can bring out work for the other.
        text = unicodedata.normalize("NFKD", text.casefold())
    return _LEADING_ZEROS.sub("", "".join(filter(str.isalnum, text)))
