"""What the names of tables, columns and parameters suggest. A name only ever chooses among values that fit."""

import re
from collections.abc import Container
from functools import lru_cache

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+")
_SYNONYMS = {"no": "number", "num": "number", "nr": "number", "qty": "quantity", "ref": "reference", "amt": "amount"}
_KEY_WORDS = {"id", "uuid", "guid", "pk", "fk"}
_IDENTIFIERS = {*_KEY_WORDS, "number", "reference", "code", "key", "sku", "mrn", "email", "slug", "login", "username"}
_TITLES = {"name", "title", "subject"}
_TIMES = {"at", "on", "time", "timestamp", "ts", "date", "unix", "created", "updated", "modified", "changed", "seen"}
_SERIALS = {"number", "index", "idx", "seq", "sequence", "serial", "position", "pos", "iid"}
_RUNNING = {"balance", "owed", "owing", "due", "total", "stock", "count", "spent", "hand", "points", "sum", "paid"}
_AMOUNTS = {*_RUNNING, "amount", "price", "tax", "vat", "net", "gross", "cost", "fee", "subtotal", "cent", "quantity"}
_COUNTERS = {*_RUNNING, "number", "version", "revision", "counter", "next", "max"}
_STATES = {"state", "status", "stage", "type", "kind", "is"}
_SECRETS = {"token", "secret", "password", "passwd", "hash", "salt", "etag", "signature"}


def singular(word: str) -> str:
    for ending, left in (("ies", "y"), ("sses", "ss"), ("xes", "x"), ("ches", "ch"), ("ss", "ss"), ("us", "us")):
        if word.endswith(ending):
            return word.removesuffix(ending) + left
    return word.removesuffix("s") or word


@lru_cache(maxsize=16_384)
def words(name: str) -> tuple[str, ...]:
    found = (singular(word.lower()) for word in _WORD.findall(name))
    return tuple(_SYNONYMS.get(word, word) for word in found)


def likeness(one: str, other: str) -> float:
    """From 0, for no word in common, to 1. `id` says nothing beside other words: every key has it."""
    ours, theirs = set(words(one)), set(words(other))
    if ours == theirs:
        return 1
    return len((ours & theirs) - _KEY_WORDS) / len(ours | theirs)


def is_key_like(name: str) -> bool:
    return not _KEY_WORDS.isdisjoint(words(name)[-1:])


def stem(name: str) -> tuple[str, ...]:
    """`customer_id` without its `id`."""
    return words(name)[:-1] if is_key_like(name) else words(name)


def is_identifier(name: str) -> bool:
    return not _IDENTIFIERS.isdisjoint(words(name)[-1:])


def is_title(name: str) -> bool:
    return not _TITLES.isdisjoint(words(name)[-1:])


def is_time(name: str) -> bool:
    return not _TIMES.isdisjoint(words(name))


def is_serial(name: str) -> bool:
    return not _SERIALS.isdisjoint(words(name)[-1:])


def is_running_total(name: str) -> bool:
    return not _RUNNING.isdisjoint(words(name))


def is_amount(name: str) -> bool:
    return not _AMOUNTS.isdisjoint(words(name))


def is_new_balance(name: str) -> bool:
    return is_running_total(name) and not {"after", "new", "running", "closing"}.isdisjoint(words(name))


def is_former(name: str) -> bool:
    return not {"old", "previous", "prev", "before", "former"}.isdisjoint(words(name))


def is_counter(name: str) -> bool:
    return not _COUNTERS.isdisjoint(words(name))


def is_state(name: str) -> bool:
    return not _STATES.isdisjoint(words(name))


def is_secret(name: str) -> bool:
    return not _SECRETS.isdisjoint(words(name))


def is_referable(name: str) -> bool:
    """Whether a template, in text or in SQL, can name this field."""
    return bool(re.fullmatch(r"[A-Za-z0-9_]+(\.[A-Za-z0-9_]+)*", name))


def fresh_name(wanted: str, taken: Container[str]) -> str:
    """A name that a capability accepts, and that is not in use."""
    base = re.sub(r"^(?=[0-9])|[^A-Za-z0-9_]+", "_", wanted)[:100] or "_"
    choices = (base, f"{base}_record", *(f"{base}_{number}" for number in range(2, 10_000)))
    return next(name for name in choices if name not in taken and name not in ("item", "step_key"))


def one_of(plural: str) -> str:
    """`order_line` for `shop.order_lines`, and `party` for `party_party`."""
    found = (singular(word.lower()) for word in _WORD.findall(plural.rpartition(".")[2]))
    return "_".join(dict.fromkeys(found)) or "record"
