"""`handfast.export/v1`: the log as JSON Lines. A header, one line for each entry, and a closing checkpoint."""

import re
from typing import Annotated, Any, Literal

import orjson
from pydantic import Field

from handfast.contracts.documents import load_json
from handfast.contracts.encoding import Model, b64, unb64
from handfast.contracts.refusal import Refusal
from handfast.events.log.bodies import RunId, Sequence
from handfast.events.log.signing import Entry
from handfast.events.log.slots import RUN_ID

MAX_LINE_BYTES = 16 << 20

# Starts the mark of a checkpoint that may close an export. The log holds none of these, so nobody can
# cut an export back to one of the checkpoints inside it.
CLOSING_MARK = "export-"

_RUN_IN_SUBJECT = re.compile(rf'"hf\.[\w-]+\.\w+\.({RUN_ID.pattern})\.'.encode())


class Header(Model):
    """The first line. With neither `after` nor `run`, the export is of the whole log."""

    schema_version: Literal["handfast.export/v1"]
    after: Annotated[int, Field(ge=0, lt=2**53)] | None = None  # It continues an export of this many entries.
    run: RunId | None = None  # It holds only what this run depends on.
    entries: Sequence | None = None  # How many that is.


def header_line(*, after: int | None = None, run: str | None = None, entries: int | None = None) -> bytes:
    header = Header(schema_version="handfast.export/v1", after=after, run=run, entries=entries)
    return header.model_dump_json(exclude_none=True).encode() + b"\n"


def entry_line(entry: Entry, *, closing: bool = False) -> bytes:
    """The closing checkpoint has no sequence number, because it is not stored in the log."""
    place = {"checkpoint": True} if closing else {"seq": entry.seq}
    line = {**place, "subject": entry.subject, "key_id": entry.key_id, "signature": entry.signature}
    return orjson.dumps(line | _content(entry.data), option=orjson.OPT_APPEND_NEWLINE)


def parse_line(line: bytes) -> Header | Entry:
    """The closing checkpoint gets the sequence number 0."""
    try:
        fields = orjson.loads(line)
        if orjson.dumps(fields) != line.strip():
            load_json(line, "It")  # Spacing changes no meaning, but readers disagree on a repeated name.
        if isinstance(fields, dict):
            return _header(fields) if "schema_version" in fields else _entry(fields)
    except (ValueError, Refusal, orjson.JSONEncodeError):
        pass
    raise malformed("It is not a line that an export holds, or is not UTF-8.")


def run_named(line: bytes) -> str | None:
    """The run that a line seems to be about, even if it does not parse."""
    found = _RUN_IN_SUBJECT.search(line)
    return found[1].decode() if found else None


def malformed(cause: str) -> Refusal:
    return Refusal("export.malformed", cause, "Ask for the export again, and do not edit it.")


def _header(fields: dict[str, Any]) -> Header:
    header = Header.model_validate(fields, strict=True)
    if None in fields.values() or fields.keys() - {"schema_version"} not in (set(), {"after"}, {"run", "entries"}):
        raise ValueError
    return header


def _entry(fields: dict[str, Any]) -> Entry:
    match fields:
        case {"checkpoint": True}:
            seq = 0
        case {"seq": seq} if type(seq) is int and 0 < seq < 2**53:
            pass
        case _:
            raise ValueError
    match fields:
        case {"event": dict(event)}:
            data = orjson.dumps(event)
        case {"raw": str(raw)} if "raw" in _content(unb64(raw)):  # Else an event could be hidden from `jq`.
            data = unb64(raw)
        case _:
            raise ValueError
    match fields:
        case {"subject": str(subject), "key_id": str(key_id), "signature": str(signature)} if len(fields) == 5:
            return Entry(seq, subject, key_id, signature, data)
    raise ValueError


def _content(data: bytes) -> dict[str, Any]:
    """An event as JSON that `jq` can read, if writing that JSON compactly gives the signed bytes back."""
    try:
        event = orjson.loads(data)
        if isinstance(event, dict) and orjson.dumps([event]) == b"[%b]" % data:
            return {"event": event}
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        pass
    return {"raw": b64(data)}
