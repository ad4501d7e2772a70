"""`{name}` templates. A value is always filled in as data, never as syntax."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Annotated, Any, NamedTuple, TypeAlias
from urllib.parse import quote

from pydantic import AfterValidator, Field

from handfast.contracts.documents import Plain
from handfast.contracts.refusal import Refusal
from handfast.contracts.values import records
from handfast.contracts.values.params import Bound
from handfast.contracts.values.records import NUMBER, Cell, Number, Record
from handfast.contracts.values.typed import Value

ITEM = "item"
STEP_KEY = "step_key"
FOR_EACH = "for_each"
EACH = "[]"
TEXT = "text"

_TOKEN = re.compile(r"\{\{|\}\}|\{([A-Za-z_][A-Za-z0-9_]*(?:\.[A-Za-z0-9_-]+)*)\}|\{")
_JSON_WORDS: dict[str, Cell] = {"true": True, "false": False, "null": None}

Spell: TypeAlias = Callable[[Value], str]
Fill: TypeAlias = Callable[["Bindings", str, str], str]  # The text of a member, from its name and its template.


class Reference(NamedTuple):
    path: str


@lru_cache(maxsize=4096)
def parts(template: str) -> tuple[str | Reference, ...]:
    found: list[str | Reference] = []
    end = 0
    for token in _TOKEN.finditer(template):
        if token[0] == "{":
            raise ValueError("a `{` must begin a name, as in {mrn}; write `{{` for a brace")
        found += [template[end : token.start()], Reference(token[1]) if token[1] else token[0][0]]
        end = token.end()
    return tuple(part for part in [*found, template[end:]] if part != "")


def sole_reference(template: Any) -> str | None:
    """The name in a template that is nothing but that name."""
    match parts(template) if isinstance(template, str) else None:
        case (Reference(path),):
            return path
    return None


def references(tree: Any) -> Iterator[str]:
    """Every name that a template, or a JSON tree of templates, needs from outside itself."""
    if isinstance(tree, str):
        yield from (part.path for part in parts(tree) if isinstance(part, Reference))
    elif isinstance(tree, Mapping) and FOR_EACH in tree:
        if tree.keys() != {FOR_EACH, ITEM} or not isinstance(tree[FOR_EACH], str):
            raise ValueError("write a repetition as {for_each: LIST, item: TEMPLATE}")
        yield from within(tree[FOR_EACH], references(tree[ITEM]))
    elif isinstance(tree, Mapping | list | tuple):
        for item in tree.values() if isinstance(tree, Mapping) else tree:
            yield from references(item)


def within(repeated: str | None, names: Iterable[str]) -> Iterator[str]:
    """Names as seen from outside a repetition: under `for_each: lines`, `item.code` is `lines.[].code`."""
    if repeated:
        yield f"{repeated}.{EACH}"
    for name in names:
        yield f"{repeated}.{EACH}{name.removeprefix(ITEM)}" if repeated and root(name) == ITEM else name


def root(path: str) -> str:
    return path.partition(".")[0]


def _well_formed(tree: Any) -> Any:
    list(references(tree))
    return tree


def _scalar(tree: Any) -> Any:
    if not isinstance(tree, str):
        raise ValueError('it should be one value; put quotes around a template, as in "{name}"')
    return _well_formed(tree)


Template = Annotated[str, AfterValidator(_well_formed)]
Title: TypeAlias = Annotated[Template, Field(min_length=1, max_length=200)]
JsonTemplate = Annotated[Any, AfterValidator(_well_formed)]
ScalarTemplate = Annotated[Any, AfterValidator(_scalar)]  # Not `str`, which would forget `Plain`.


@dataclass(frozen=True, repr=False)
class Bindings:
    """What templates can name: a step's inputs, and the records that its reads identified."""

    inputs: Mapping[str, Bound]
    found: Mapping[str, Record] = field(default_factory=dict)

    def with_record(self, name: str, record: Record) -> "Bindings":
        return Bindings(self.inputs, {**self.found, name: record})

    def each(self, path: str | None) -> list["Bindings"]:
        """These bindings once for each item of a list, or just once if none is named."""
        if path is None:
            return [self]
        items = self._lookup(path)
        if not isinstance(items, list):
            raise _unusable(path, "is not a list")
        return [Bindings({**self.inputs, ITEM: item}, self.found) for item in items]

    def value(self, path: str) -> Value | None:
        """One value. None only for an optional parameter that was left out."""
        bound = self._lookup(path)
        if isinstance(bound, list | dict):
            raise _unusable(path, "holds several values where one is needed")
        return bound

    def scalar(self, template: str) -> Value | None:
        """A template as one value: a name alone keeps its type, and anything else is text."""
        path = sole_reference(template)
        return self.value(path) if path else Value("text", self.text(template))

    def text(self, template: str, spell: Spell = lambda value: value.text) -> str:
        return "".join(
            part if isinstance(part, str) else spell(value) if (value := self.value(part.path)) else ""
            for part in parts(template)
        )

    def url_path(self, template: str) -> str:
        return self.path(template, lambda text: quote(text, safe=""))

    def path(self, template: str, escape: Callable[[str], str]) -> str:
        """A path in which each value stays within one segment."""
        # Escaping cannot help these: they are resolved, and would reach another resource.
        if any(self.text(f"{{{name}}}") in ("", ".", "..") for name in references(template)):
            raise unsafe("A value for a path is absent, empty or only dots.")
        return self.text(template, lambda value: escape(value.text))

    def arguments(self, templates: Sequence[str]) -> list[str]:
        """A program's arguments, one for each template. A value must not turn into an option."""
        filled = [self.text(template) for template in templates]
        if any("\0" in text for text in filled):
            raise unsafe("A value for an argument holds a NUL character.")
        for template, text in zip(templates, filled, strict=True):
            if template == "--":
                break
            if text.startswith("-") and not template.startswith("-") and not NUMBER.fullmatch(text):
                cause = "A value for an argument starts with `-`, so the program could take it for an option."
                raise unsafe(cause, "Correct the value, or put `--` before it in `argv`.")
        return filled

    def left_out(self, template: str) -> bool:
        """Whether a template is only an optional parameter that was not given."""
        path = sole_reference(template)
        return path is not None and self._lookup(path) is None

    def texts(self, templates: Mapping[str, str], spell: Spell = lambda value: value.text) -> dict[str, str]:
        """Query, form or header fields. One that is only an absent optional parameter is left out."""
        return {name: self.text(template, spell) for name, template in templates.items() if not self.left_out(template)}

    def json(self, tree: Any, fill: Fill = lambda each, _, template: each.text(template), name: str = "") -> Cell:
        """A JSON tree. A member that is only an absent optional parameter is left out."""
        if isinstance(tree, str):
            path = sole_reference(tree)
            return _cell(self._lookup(path)) if path else literal(tree, fill(self, name, tree))
        if isinstance(tree, list):
            return [self.json(item, fill, name) for item in tree]
        if FOR_EACH in tree:
            return [each.json(tree[ITEM], fill, name) for each in self.each(tree[FOR_EACH])]
        members = {inner: self.json(item, fill, inner) for inner, item in tree.items()}
        return {inner: cell for inner, cell in members.items() if cell is not None or tree[inner] == "null"}

    def all_texts(self) -> Iterator[str]:
        """Every value that these bindings hold."""
        cells: list[Cell] = [*map(_cell, self.inputs.values()), *self.found.values()]
        return (str(cell) for _, cell in records.leaves(cells))

    def _lookup(self, path: str) -> Bound:
        if path in self.inputs:
            return self.inputs[path]
        name, _, rest = path.partition(".")
        if isinstance(item := self.inputs.get(name), dict) and rest in item:
            return item[rest]
        if value := Value.of(records.single(records.field(self.found.get(name), rest))):
            return value
        if name in self.inputs and name not in self.found and path.endswith(f".{TEXT}"):
            value = self.value(path.removesuffix(f".{TEXT}"))
            return value and Value("text", value.text)
        raise _unusable(path, "has no single value in the record that was read")


def literal(template: str, text: str) -> Cell:
    """An unquoted 3, true or null means what it does in JSON. All else, such as 007 or NO, is text."""
    if not isinstance(template, Plain):
        return text
    return Number(text) if NUMBER.fullmatch(template) else _JSON_WORDS.get(template, text)


def _cell(bound: Bound) -> Cell:
    if isinstance(bound, list):
        return [_cell(item) for item in bound]
    if isinstance(bound, dict):
        return {name: _cell(item) for name, item in bound.items() if item is not None}
    return bound.cell if bound else None


def unsafe(cause: str, remedy: str = "Correct the value.") -> Refusal:
    return Refusal("template.unsafe_value", cause, remedy)


def _unusable(path: str, problem: str) -> Refusal:
    return Refusal("template.no_value", f"{{{path}}} {problem}.", "Check that name in capability.yaml.")
