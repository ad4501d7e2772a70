"""A capability's parameters: how they are declared, and how a user's text becomes typed values."""

import json
import string
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Annotated, Any, Literal, TypeAlias, get_args

from pydantic import BeforeValidator

from handfast.contracts.documents import ODD_SPACES, Place, Plain, load_json, load_yaml, odd_character
from handfast.contracts.encoding import Model, ParamName
from handfast.contracts.refusal import Refusal
from handfast.contracts.values.records import Cell, Number, cell_of, dump_exact, load_exact
from handfast.contracts.values.stored_file import StoredFile
from handfast.contracts.values.typed import SPELLING, ScalarType, Value

MAX_INPUT_BYTES = 64 << 10
MAX_LIST_BYTES = 512 << 10  # For the lists that steps repeat over, whose items are sealed one by one.

_YAML_NULLS = ("", "~", "null", "Null", "NULL")

Bound: TypeAlias = "Value | list[Bound] | dict[str, Bound] | None"


class JsonText(str):
    """The text of a value that was given as a number, a boolean, a list or an object."""

    __slots__ = ()


class Param(Model):
    type: ScalarType | Literal["file", "list", "object"]
    optional: bool = False
    item: "Param | None" = None
    fields: dict[ParamName, "Param"] = {}
    choices: tuple[str, ...] = ()

    @property
    def is_scalar(self) -> bool:
        return self.type not in ("file", "list", "object")

    def bind(self, name: str, text: str | None) -> Bound:
        """The typed value of a text. A list travels as JSON."""
        if self.type != "list" or not text:
            return self._bind(name, text)
        try:
            return self._bind(name, load_exact(text.encode()))
        except (ValueError, RecursionError):
            raise _mistyped(name, "a JSON list") from None

    def _bind(self, name: str, cell: Cell) -> Bound:
        if self.optional and cell in (None, ""):
            return None
        if cell is None:
            remedy = f"Give it, as in `--param {name}=...`." if name.isidentifier() else "Give it."
            raise Refusal("param.missing", f"The parameter {name} is missing.", remedy)
        if self.type == "list":
            if not isinstance(cell, list) or self.item is None:
                raise _mistyped(name, "a JSON list")
            return [self.item._bind(f"{name}[{index}]", item) for index, item in enumerate(cell)]
        if self.type == "object":
            if not isinstance(cell, dict) or not cell.keys() <= self.fields.keys():
                raise _mistyped(name, f"an object with only the fields {', '.join(self.fields)}")
            return {key: param._bind(f"{name}.{key}", cell.get(key)) for key, param in self.fields.items()}
        if self.type == "file":
            if not isinstance(cell, str) or not cell:
                raise _mistyped(name, "the path of a file")
            try:
                return Value("file", StoredFile.parse(cell).sha256)
            except Refusal:  # Until a run is submitted, it is still a path.
                return Value("file", cell)
        given = Value.of(cell)
        value = given and Value.parse(self.type, given.text)
        if value is None:
            raise _mistyped(name, SPELLING[self.type])
        if self.choices and value.text not in self.choices:
            raise _mistyped(name, f"one of {', '.join(self.choices)}")
        return value


def parameter(declaration: Any) -> Param:
    if declaration in ("file", "optional file"):
        return Param(type="file", optional=declaration != "file")
    return _declared(declaration)


def _declared(declaration: Any) -> Param:
    match declaration:
        case str() if (kind := declaration.removeprefix("optional ")) in get_args(ScalarType):
            return Param(type=kind, optional=kind != declaration)
        case [dict() as fields]:
            item = Param(type="object", fields={name: _declared(kind) for name, kind in fields.items()})
            return Param(type="list", item=item)
        case [item]:
            return Param(type="list", item=_declared(item))
    raise ValueError(
        f"a type is one of {', '.join(get_args(ScalarType))}, perhaps after `optional`, "
        "or a list of those such as [text] or [{code: text, amount: decimal}], or file"
    )


DeclaredParam = Annotated[Param, BeforeValidator(parameter)]


def load_params(data: bytes, source: str, *, is_yaml: bool) -> dict[str, Any]:
    """A parameter file. Every digit is kept, and YAML's null is a null, as JSON's is."""
    lines: dict[Place, int] = {}
    if is_yaml:
        document, lines = load_yaml(data, source)
    else:
        document = load_json(data, source, parse_int=Number, parse_float=Number)
    if not isinstance(document, dict):
        raise Refusal("file.invalid", f"{source} does not map names to values.", 'Write it like {"mrn": "00123"}.')

    def read(node: Any, place: Place) -> Any:
        match node:
            case dict():
                return {name: read(item, (*place, name)) for name, item in node.items()}
            case list():
                return [read(item, (*place, index)) for index, item in enumerate(node)]
            case Plain() if node in _YAML_NULLS:
                return None
            case Plain() if node != node.strip(ODD_SPACES):
                raise odd_character(f"{source}, line {lines[place]}", node[0 if node[0] in ODD_SPACES else -1])
            case float():  # Python's reader takes these words, which JSON lacks.
                cause = f"{source}, at {'.'.join(map(str, place))}: {json.dumps(node)} is not a number in JSON."
                raise Refusal("file.malformed", cause, "Give a number or, if there is none, null.")
        return node

    return {name: read(item, (name,)) for name, item in document.items()}


def first_blank(name: str, param: Param, text: str) -> str | None:
    """The name of a required text in this parameter that holds nothing but spaces."""

    def blanks(name: str, param: Param, bound: Bound) -> Iterator[str]:
        if isinstance(bound, list) and param.item:
            for index, item in enumerate(bound):
                yield from blanks(f"{name}[{index}]", param.item, item)
        elif isinstance(bound, dict):
            for key, item in bound.items():
                yield from blanks(f"{name}.{key}", param.fields[key], item)
        elif isinstance(bound, Value) and not param.optional and not bound.text.strip(string.whitespace + ODD_SPACES):
            yield name

    try:
        return next(blanks(name, param, param.bind(name, text)), None)
    except Refusal:  # It is refused for that, with its step, when all the inputs are checked.
        return None


def as_texts(params: Mapping[str, object], lists: Container[str] = ()) -> dict[str, str]:
    """Parameters as a caller gave them, in the form in which they travel. A null is left out."""
    texts = {}
    for name, given in params.items():
        if _holds_float(given):
            raise _mistyped(name, "text or a Decimal, because a float has already lost digits")
        cell = cell_of(given)
        try:
            if cell is not None:
                text = value.text if (value := Value.of(cell)) else dump_exact(cell).decode()
                texts[name] = text if value and value.type == "text" else JsonText(text)
        except TypeError:
            raise _mistyped(name, "valid Unicode, and not deeply nested") from None
    check_size(text for name, text in texts.items() if name not in lists)
    check_size((text for name, text in texts.items() if name in lists), MAX_LIST_BYTES)
    return texts


def check_size(texts: Iterable[str], limit: int = MAX_INPUT_BYTES) -> None:
    if sum(len(text.encode(errors="replace")) for text in texts) > limit:
        cause = f"The parameters are larger than the limit of {limit >> 10} KiB in all."
        raise Refusal("param.too_large", cause, "Shorten them, or pass a reference to the content.")


def _holds_float(given: object) -> bool:
    if isinstance(given, Mapping | list | tuple):
        return any(map(_holds_float, given.values() if isinstance(given, Mapping) else given))
    return isinstance(given, float)


def _mistyped(name: str, wanted: str) -> Refusal:
    return Refusal("param.mistyped", f"The parameter {name} must be {wanted}.", "Correct it and try again.")
