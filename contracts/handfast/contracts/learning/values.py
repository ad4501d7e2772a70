"""The values that a save was made with, and whether a field holds one of them."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any, Literal, NamedTuple, TypeAlias

from pydantic import TypeAdapter

from handfast.contracts.capability.actions import HttpAction
from handfast.contracts.capability.definition import Capability
from handfast.contracts.capability.http_request import members
from handfast.contracts.capability.reads import Rules
from handfast.contracts.documents import Plain
from handfast.contracts.learning import names
from handfast.contracts.learning.sample import Period, flat
from handfast.contracts.refusal import Refusal
from handfast.contracts.templates.text import EACH, ITEM, STEP_KEY, TEXT, Bindings, references, root, sole_reference
from handfast.contracts.values.params import Bound
from handfast.contracts.values.records import Cell, Number, Record
from handfast.contracts.values.stored_as import Column, Comparison, StoredAs, combined
from handfast.contracts.values.typed import Value, iso_moment, number

Origin: TypeAlias = Literal["param", "item", "text", "sent", "record"]
Spelling: TypeAlias = tuple[Any, ...]  # `stored_as` rules, as they are written. None at all is an exact match.

_ANY_ZONE = timedelta(hours=15)
_TEXT_SPELLINGS: list[Spelling] = [
    ("trimmed",),
    ("caseless",),
    ("caseless", "trimmed"),
    ("line_ends",),
    ("single_spaced",),
    ("unicode",),
    ("uuid",),
    ("zero_padded",),
    ({"without": "-. ()"},),
]
_DATE_PATTERNS = ("iso", "unix", "microsoft", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y%m%d")
_SPELLINGS: dict[str, list[Spelling]] = {
    "text": _TEXT_SPELLINGS,
    "date": [({"date": pattern},) for pattern in _DATE_PATTERNS],
    "datetime": [({"zone": "UTC"},), ({"date": "unix"},), ({"date": "unix_ms"},), ({"date": "microsoft"},)],
    "decimal": [({"without": ","},)],
}
_RULES: dict[str, StoredAs] = {}


class Known(NamedTuple):
    name: str  # As a template has it, such as `total`, `item.sku` or `customer.id`.
    value: Value | None  # None for an optional parameter that was left out.
    origin: Origin
    aliases: tuple[str, ...] = ()  # The names that it goes by, in the capability and in the request.

    @property
    def template(self) -> str:
        return self.name if self.origin == "text" else f"{{{self.name}}}"

    @property
    def is_given(self) -> bool:
        return self.origin in ("param", "item", "text")

    @property
    def is_telling(self) -> bool:
        """Whether a field would hardly hold it by chance, as one may hold 1, `true` or `A`."""
        return self.value is not None and is_telling(self.value.cell)

    def likeness(self, *fields: str) -> float:
        return max((names.likeness(alias, field) for alias in self.aliases for field in fields), default=0)

    def spelling_in(self, cell: Cell, column: Column | None = None) -> Spelling | None:
        """How the cell holds this value. None if it does not."""
        if Comparison.of(None, column or Column(), picking=False)(self.value, cell):
            return ()
        if self.value is None or not (self.is_given and self.is_telling and isinstance(cell, str)):
            return None
        return next(
            (way for way in _SPELLINGS.get(self.value.type, ()) if rule_of(way).compare(self.value, cell)), None
        )


class Held(NamedTuple):
    """A record that a template can name: one that was identified, or an earlier effect's."""

    name: str
    read: str
    key: tuple[str, ...]
    record: Record
    table: str | None = None
    matched: tuple[str, ...] = ()  # The templates by which it was identified.


@dataclass(frozen=True, repr=False)
class Inputs:
    scalars: list[Known]
    lists: dict[str, list[list[Known]]]  # For each item, its fields.
    literals: list[tuple[str, str]]  # What the action always sends, by member.
    sent: dict[str, tuple[str, ...]]  # The fields of records that the action sends, and as what.
    spellings: Mapping[str, Mapping[str, Spelling]]  # By table and column, what earlier samples have shown.

    @classmethod
    def of(
        cls, capability: Capability, bindings: Bindings, spellings: Mapping[str, Mapping[str, Spelling]] = {}
    ) -> "Inputs":
        action = capability.action
        fields = list(action.body_fields()) if isinstance(action, HttpAction) else []
        texts = [text for _, text in members(action.model_dump()) if isinstance(text, str)]
        sent_as: dict[str, tuple[str, ...]] = {}
        for member, template in fields:
            if name := sole_reference(template):
                sent_as[name.removesuffix(f".{TEXT}")] = (*sent_as.get(name, ()), member)

        def known(name: str, bound: Bound, origin: Origin, called: str) -> list[Known]:
            is_one = bound is None or isinstance(bound, Value)
            return [Known(name, bound, origin, (called, *sent_as.get(name, ())))] if is_one else []  # type: ignore[arg-type]

        scalars, lists = [], {}
        for name, bound in bindings.inputs.items():
            if isinstance(bound, list):
                lists[name] = [
                    [each for part, value in item.items() for each in known(f"{ITEM}.{part}", value, "item", part)]
                    if isinstance(item, dict)
                    else known(ITEM, item, "item", name)
                    for item in bound
                ]
            elif not name.endswith(".path"):
                scalars += known(name, bound, "param", root(name))
        for member, template in [*fields, *(("", text) for text in texts)]:
            with suppress(ValueError, Refusal):  # SQL is no template, and an item is known only in its turn.
                is_new = not any(each.name == template for each in scalars)
                if is_new and any(references(template)) and not sole_reference(template):
                    scalars.append(Known(str(template), Value("text", bindings.text(template)), "text", (member,)))
        quoted = [("", text) for query in texts for text in re.findall(r"'([^']*)'", query)]
        sent = {name: sent_as.get(name, ()) for name in action.references() if root(name) in capability.identity}
        return cls(scalars, lists, [*fields, *quoted], sent, spellings)

    @property
    def items(self) -> list[Known]:
        return [known for items in self.lists.values() for item in items for known in item]

    @property
    def params(self) -> list[Known]:
        return [known for known in self.scalars if known.origin == "param" and known.name != STEP_KEY]

    def spelling(
        self, known: Known, table: str, path: str, cell: Cell, column: Column | None = None
    ) -> Spelling | None:
        """How a column holds this value. One that needed no tidying does not show that the system never tidies."""
        now, earlier = known.spelling_in(cell, column), self.spellings.get(table, {}).get(path)
        if known.value is None and cell is False and known.likeness(path) == 1:
            now = ("false_for_empty",)
        if now is None or earlier is None or not known.is_given:
            return now
        return next((way for way in (earlier, joined(earlier, now)) if rule_of(way).compare(known.value, cell)), now)

    def of_record(self, held: Held) -> Iterator[Known]:
        for path, cell in flat(held.record).items():
            if names.is_referable(path) and cell != "" and (value := Value.of(cell)):
                name = f"{held.name}.{path}"
                aliases = [f"{owner}_{path}" for owner in (held.name, held.read)] if path in held.key else []
                aliases += [] if names.words(path) == ("id",) else [path]
                origin: Origin = "sent" if name in self.sent else "record"
                yield Known(name, value, origin, (*aliases, *self.sent.get(name, ())))

    def claimed(self, records: Iterable[tuple[str, Mapping[str, Cell]]]) -> set[str]:
        """The values that some field of a like name holds. Where else they turn up, it may be by chance."""
        knowns = [*self.scalars, *self.items]
        return {
            known.name
            for table, record in records
            for path, cell in record.items()
            for known in knowns
            if known.likeness(*called(table, path)) and known.spelling_in(cell) is not None
        }

    def template_in(self, cell: Cell, others: Iterable[Known] = ()) -> str | None:
        """A text such as `Order {number} placed`, if it holds a value and nothing else that is likely to vary."""
        if not isinstance(cell, str) or isinstance(cell, Number):
            return None
        knowns = [known for known in (*others, *self.scalars) if known.origin != "text" and known.is_telling]
        by_text = {known.value.text: known.template for known in knowns if known.value}
        choices = "|".join(map(re.escape, sorted(by_text, key=len, reverse=True)))
        pieces = re.split(rf"(?<![^\W_])({choices})(?![^\W_])", cell) if by_text else [cell]
        if len(pieces) == 1 or re.search(r"[0-9]", "".join(pieces[::2])):
            return None
        return "".join(by_text[piece] if at % 2 else escaped(piece) for at, piece in enumerate(pieces))


def called(table: str, path: str) -> tuple[str, ...]:
    """`id` and `number` say little without their table's name."""
    is_bare = len(names.words(path)) == 1 and (names.is_identifier(path) or names.is_title(path))
    return (path, f"{table}_{path}") if is_bare else (path,)


def is_telling(cell: Cell) -> bool:
    if (amount := number(cell)) is not None:
        return abs(amount) >= 10 or amount != amount.to_integral_value()
    return isinstance(cell, str) and len(cell.strip()) >= 3


def is_time(path: str, cell: Cell, period: Period) -> bool:
    """Whether it looks like the time of the save, in any zone."""
    if not isinstance(cell, str):
        return False
    if (amount := number(cell)) is not None:
        earliest, latest = ((period.start - _ANY_ZONE).timestamp(), (period.end + _ANY_ZONE).timestamp())
        return any(earliest <= amount / Decimal(10) ** digits <= latest for digits in (0, 3, 6, 7, 9))
    if when := _when(cell):
        return period.start - 3 * _ANY_ZONE <= when <= period.end + _ANY_ZONE
    return names.is_time(path) and bool(re.search(r"[0-9]{2}:[0-9]{2}|[0-9]{4}", cell))


def shows_seconds(cell: Cell) -> bool:
    """Of a time: whether it is fine enough to differ from one second to the next."""
    moment = iso_moment(cell) if isinstance(cell, str) else None
    return bool(moment.clock.second or moment.fraction) if moment else number(cell) is not None


def is_date(cell: Cell) -> bool:
    return isinstance(cell, str) and _when(cell) is not None


def written(cell: Cell) -> str:
    """A cell as the template that expects it."""
    if cell is None or cell == "":
        return Plain("null")
    if isinstance(cell, bool | Number):
        return Plain(str(cell).lower())
    return escaped(str(cell))


def escaped(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def unchecked(capability: Capability) -> list[str]:
    """The parameters, and the fields of their items, that the check never compares with a record."""
    named = [name for effect in capability.effects.values() for name in effect.references()]
    checked = {re.sub(r"\.(text|code|path)$", "", name) for name in (*named, *references(capability.identity))} | {
        *named
    }
    given = []
    for name, param in capability.params.items():
        fields = param.item.fields if param.item else {}
        given += [f"{name}.{EACH}.{field}" for field in fields] or [f"{name}.{EACH}" if param.item else name]
    return [name.replace(f".{EACH}", "") for name in given if name not in checked]


def _when(text: str) -> datetime | None:
    moment = iso_moment(text) or iso_moment(f"{text}T00:00")
    return moment and moment.clock.replace(tzinfo=moment.clock.tzinfo or UTC)


def joined(earlier: Spelling, later: Spelling) -> Spelling:
    """The rules of both. Where both set one thing, such as a date's pattern, the later holds."""
    return spelled_out(rule_of(earlier) | rule_of(later))


def spelled_out(rule: StoredAs) -> Spelling:
    return tuple(name if setting is True else {name: setting} for name, setting in rule if setting)


def stored_as(spellings: Mapping[str, Spelling]) -> dict[str, Any]:
    """As a read has them."""
    return {path: list(way) if len(way) > 1 else way[0] for path, way in spellings.items() if way}


def rule_of(spelling: Spelling) -> StoredAs:
    if (name := repr(spelling)) not in _RULES:
        _RULES[name] = combined(TypeAdapter(Rules).validate_python(list(spelling)))
    return _RULES[name]
