"""What a page of HTML asks a browser to send back: its forms, and the tokens in its `meta` elements."""

from dataclasses import dataclass, field
from html.parser import HTMLParser


@dataclass(repr=False)
class Form:
    action: str
    names: set[str] = field(default_factory=set)
    preset: dict[str, str] = field(default_factory=dict)  # Its hidden fields, and the button that Enter presses.
    has_button: bool = False
    has_password: bool = False


class HtmlPage(HTMLParser):
    def __init__(self, body: bytes) -> None:
        super().__init__()
        self.forms: list[Form] = []
        self.meta: dict[str, str] = {}
        self.inputs: dict[str, str] = {}
        self._open: Form | None = None
        self.feed(body.decode(errors="replace"))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = {name: text or "" for name, text in attrs}
        name, value = given.get("name", ""), given.get("value", "")
        if tag == "meta":
            self.meta.setdefault(name, given.get("content", ""))
        elif tag == "input":
            self.inputs.setdefault(name, value)
        elif tag == "form":
            self._open = Form(given.get("action", "").strip())
            self.forms.append(self._open)
        if (form := self._open) and tag in ("input", "button", "select", "textarea"):
            kind = given.get("type", "submit" if tag == "button" else "").lower()
            if name and "disabled" not in given and (kind == "hidden" or (kind == "submit" and not form.has_button)):
                form.preset[name] = value
            form.names.add(name)
            form.has_button |= kind == "submit"
            form.has_password |= kind == "password"

    def handle_endtag(self, tag: str) -> None:
        if tag == "form":
            self._open = None

    def parse_marked_section(self, i: int, report: bool = True) -> int:
        return self.parse_bogus_comment(i)  # As browsers do. Some Pythons raise at a `<![` that they do not know.
