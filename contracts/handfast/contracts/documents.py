"""From the bytes of a YAML or JSON file to a model, or to one message that says where it is wrong."""

import difflib
import json
import re
import unicodedata
from collections.abc import Mapping
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from handfast.contracts.encoding import NAME, PARAM_NAME
from handfast.contracts.refusal import Refusal

MAX_DOCUMENT_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_NODES = 20_000
_MAX_YAML_BYTES = 256 << 10
_MAX_PROBLEMS_SHOWN = 8

# Editors and web pages put these in. They look like a space or like nothing, but YAML and JSON take them for letters.
ODD_SPACES = "\xa0\u2002\u2003\u2007\u2009\u200b\u200e\u200f\u202f\u2060\u3000\ufeff"
_ODD_IN_LAYOUT = re.compile(rf"""[ -]*(?:["']?[\w.-]+["']? *(?::|(?=[{ODD_SPACES}]+:)))?([{ODD_SPACES}])""")

M = TypeVar("M", bound=BaseModel)
Place = tuple[str | int, ...]


class Plain(str):
    """A YAML scalar written without quotes. It keeps its text: `00123` and `NO` stay as typed."""

    __slots__ = ()


class Misplaced(ValueError):
    """Raised by a model's validator to blame a place inside the model, not the model as a whole."""

    def __init__(self, place: Place, message: str) -> None:
        super().__init__(message)
        self.place = place


class _ShallowLoader(yaml.SafeLoader):
    """Stops at the bracket that goes too deep, since each open one adds to the cost of every later token."""

    def fetch_flow_collection_start(self, token_class: type[yaml.Token]) -> None:
        if self.flow_level >= MAX_DEPTH:
            raise RecursionError
        super().fetch_flow_collection_start(token_class)


def parse_yaml(model: type[M], data: bytes, source: str, context: Any = None) -> M:
    document, lines = load_yaml(data, source)
    return validate(model, document, source, lines=lines, context=context)


def parse_json(model: type[M], data: bytes, source: str) -> M:
    return validate(model, load_json(data, source), source)


def load_json(data: bytes, source: str, **hooks: Any) -> Any:
    try:
        document = json.loads(data, object_pairs_hook=_without_repeats, **hooks)
        _check_depth(document, MAX_DEPTH)
    except json.JSONDecodeError as error:
        raise _not_json(error, f"{source}, line {error.lineno}, column {error.colno}") from None
    except UnicodeError:
        raise _not_utf8(source) from None
    except RecursionError:
        raise _too_deep(source) from None
    except ValueError as error:
        raise _malformed(source, str(error)) from None
    return document


def load_yaml(data: bytes, source: str) -> tuple[Any, dict[Place, int]]:
    """The document with every scalar as text, and the line of each place in it."""
    if len(data) > _MAX_YAML_BYTES:
        raise too_large(source, _MAX_YAML_BYTES)
    lines: dict[Place, int] = {}

    def build(node: yaml.Node, place: Place) -> Any:
        lines.setdefault(place, node.start_mark.line + 1)
        if len(lines) > MAX_NODES:  # Aliases can expand a small file without bound.
            raise Refusal("file.too_large", f"{source} holds over {MAX_NODES} values.", "Make it smaller.")
        if isinstance(node, yaml.ScalarNode):
            node.value.encode()  # An escape can spell half a character, which nothing can store.
            return node.value if node.style else Plain(node.value)
        if len(place) >= MAX_DEPTH:
            raise RecursionError
        if isinstance(node, yaml.SequenceNode):
            return [build(item, (*place, index)) for index, item in enumerate(node.value)]
        mapping = {}
        for key, value in node.value:
            here = f"{source}, line {key.start_mark.line + 1}"
            if not isinstance(key, yaml.ScalarNode):
                raise _malformed(here, 'a key must be text; put quotes around a template, as in "{name}"')
            if not key.style and key.value != key.value.strip(ODD_SPACES):
                raise odd_character(here, key.value[0 if key.value[0] in ODD_SPACES else -1])
            if value.start_mark.line > key.start_mark.line:
                _check_not_a_key(value, source)
            if key.value in mapping:
                raise _malformed(here, f"{key.value!r} is given twice")
            lines[(*place, key.value)] = key.start_mark.line + 1
            mapping[key.value] = build(value, (*place, key.value))
        return mapping

    try:
        root = yaml.compose(data, Loader=_ShallowLoader)
        _check_not_a_key(root, source)
        return ({} if root is None else build(root, ())), lines
    except yaml.MarkedYAMLError as error:
        last = error.problem_mark.line if error.problem_mark else 0
        first = min(last - 1, error.context_mark.line if error.context_mark else 0)
        for number, text in enumerate(data.decode("utf-8-sig", "replace").splitlines()):
            if first <= number <= last and (odd := _ODD_IN_LAYOUT.match(text)):
                raise odd_character(f"{source}, line {number + 1}", odd[1]) from None
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise _malformed(source + line, " ".join(filter(None, [error.context, error.problem]))) from None
    except (yaml.YAMLError, UnicodeError) as error:
        if isinstance(error, yaml.reader.ReaderError) and error.encoding == "unicode" and b"\0" not in data[:2]:
            cause = f"{source} holds {_named(chr(error.character))}, as its character {error.position + 1}."
            raise Refusal("file.encoding", cause, "Remove it, and save the file as UTF-8 plain text.") from None
        raise _not_utf8(source) from None
    except RecursionError:
        raise _too_deep(source) from None


def validate(
    model: type[M],
    document: Any,
    source: str,
    *,
    lines: Mapping[Place, int] | None = None,
    context: Any = None,
) -> M:
    try:
        return model.model_validate(document, context=context)
    except ValidationError as error:
        problems = [_describe(detail, model, source, lines or {}) for detail in error.errors()]
    if len(problems) > _MAX_PROBLEMS_SHOWN:
        problems[_MAX_PROBLEMS_SHOWN:] = [f"There are {len(problems) - _MAX_PROBLEMS_SHOWN} more problems."]
    raise Refusal("file.invalid", "\n".join(problems), "Correct this and try again.")


def too_large(source: str, limit_bytes: int) -> Refusal:
    limit = f"{limit_bytes >> 20} MiB" if limit_bytes >> 20 else f"{limit_bytes >> 10} KiB"
    cause = f"{source} is larger than the limit of {limit}."
    return Refusal("file.too_large", cause, "Check that it is the right file, or make it smaller.")


def odd_character(place: str, character: str) -> Refusal:
    remedy = "Remove it, or type a plain space or quotation mark in its place."
    return Refusal("file.malformed", f"{place}: there is {_named(character)}.", remedy)


def _not_json(error: json.JSONDecodeError, place: str) -> Refusal:
    before, found = error.doc[: error.pos].rstrip(), error.doc[error.pos : error.pos + 1]
    if found and (found in f"{ODD_SPACES}\0" or unicodedata.category(found) in ("Pi", "Pf")):  # Or a curly quote.
        return odd_character(place, found)
    if found in ("/", "#"):
        return _malformed(place, "JSON has no comments")
    if found in ("}", "]") and before.endswith(","):
        return _malformed(place, "there is a comma after the last item")
    return _malformed(place, error.msg)


def _named(character: str) -> str:
    name = unicodedata.name(character, "control character").lower() if character != "\0" else "NUL character"
    return f"a {name} (U+{ord(character):04X})"


def _check_not_a_key(node: yaml.Node | None, source: str) -> None:
    """With an odd space after its colon, `name: value` is read as one piece of text."""
    if isinstance(node, yaml.ScalarNode) and not node.style and (odd := _ODD_IN_LAYOUT.match(node.value)):
        raise odd_character(f"{source}, line {node.start_mark.line + 1}", odd[1])


def _describe(detail: ErrorDetails, model: type[BaseModel], source: str, lines: Mapping[Place, int]) -> str:
    # pydantic's own rendering quotes the input, which may be a patient's name or a password.
    place = tuple(part for part in detail["loc"] if part != "[key]")
    cause = detail.get("ctx", {}).get("error")
    if isinstance(cause, Misplaced):
        place += cause.place
    match detail["type"]:
        case "missing":
            message = "this field is required"
        case "extra_forbidden":
            near = difflib.get_close_matches(str(place[-1]), _field_names(model), n=1)
            if near == [place[-1]]:
                message = "there is no such field here (is it at the wrong level?)"
            else:
                message = "there is no such field" + (f" (is it `{near[0]}`?)" if near else "")
        case "model_type" | "dict_type":
            message = "it should be a mapping of names to values"
        case "tuple_type":
            message = "it should be a list"
        case "string_pattern_mismatch" if detail["ctx"]["pattern"] == f"^{NAME}$":
            message = "a name has up to 128 of A-Z, a-z, 0-9, _ and -, and starts with a letter"
        case "string_pattern_mismatch" if detail["ctx"]["pattern"] == f"^{PARAM_NAME}$":
            message = "a name has up to 128 of A-Z, a-z, 0-9 and _, and does not start with a digit"
        case "too_short" if detail["input"] in ({}, []) and detail["ctx"]["min_length"] == 1:
            message = "it is empty; give at least one entry"
        case "string_type" if isinstance(detail["input"], dict):
            message = 'it should be text; put quotes around a template, as in "{name}"'
        case _:
            message = str(cause or detail["msg"].replace("Input should", "it should"))
    return f"{', '.join(filter(None, [source, where(place, lines)]))}: {message.rstrip('.')}."


def where(place: Place, lines: Mapping[Place, int]) -> str:
    line = next((lines[place[:end]] for end in range(len(place), 0, -1) if place[:end] in lines), None)
    return ", ".join(filter(None, [f"line {line}" if line else "", f"at {'.'.join(map(str, place))}" if place else ""]))


def _field_names(model: type[BaseModel]) -> set[str]:
    names: set[str] = set()
    seen: set[type] = set()
    pending: list[Any] = [model]
    while pending:
        item = pending.pop()
        pending += get_args(item)
        if isinstance(item, type) and issubclass(item, BaseModel) and item not in seen:
            seen.add(item)
            names.update(field.alias or name for name, field in item.model_fields.items())
            pending += [field.annotation for field in item.model_fields.values()] + item.__subclasses__()
    return names


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"{key!r} is given twice")
        mapping[key] = value
    return mapping


def _check_depth(document: Any, allowed: int) -> None:
    if isinstance(document, str):
        document.encode()
    elif isinstance(document, dict | list):
        if not allowed:
            raise RecursionError
        for item in [*document, *document.values()] if isinstance(document, dict) else document:
            _check_depth(item, allowed - 1)


def _malformed(place: str, problem: str) -> Refusal:
    return Refusal("file.malformed", f"{place}: {problem}.", "Correct this and try again.")


def _not_utf8(source: str) -> Refusal:
    cause = f"{source} is not UTF-8 text, or holds a control character."
    return Refusal("file.encoding", cause, "Save it as UTF-8 plain text.")


def _too_deep(source: str) -> Refusal:
    return Refusal("file.too_deep", f"{source} nests deeper than {MAX_DEPTH} levels.", "Flatten it.")
