"""`handfast.export/v1`: the log as JSON Lines. A header, one line for each entry, and a checkpoint."""

from typing import Any, Literal

import orjson
from pydantic import ValidationError

from handfast.contracts.encoding import Model, b64, unb64
from handfast.contracts.refusal import Refusal
from handfast.events.signing import Entry

MAX_LINE_BYTES = 16 << 20


class Header(Model):
    schema_version: Literal["handfast.export/v1"]


class _Line(Model):
    seq: int | None = None
    checkpoint: Literal[True] | None = None
    subject: str
    key_id: str
    signature: str
    event: dict[str, Any] | None = None
    raw: str | None = None


def header_line() -> bytes:
    return Header(schema_version="handfast.export/v1").model_dump_json().encode() + b"\n"


def entry_line(entry: Entry, *, closing: bool = False) -> bytes:
    """The closing checkpoint has no sequence number: nothing in the export would vouch for one."""
    place = {"checkpoint": True} if closing else {"seq": entry.seq}
    line = {**place, "subject": entry.subject, "key_id": entry.key_id, "signature": entry.signature}
    return orjson.dumps(line | _content(entry.data), option=orjson.OPT_APPEND_NEWLINE)


def _content(data: bytes) -> dict[str, Any]:
    """An event as JSON that `jq` can read, if writing that JSON compactly gives the signed bytes back."""
    try:
        event = orjson.loads(data)
        if isinstance(event, dict) and orjson.dumps([event]) == b"[%b]" % data:
            return {"event": event}
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        pass
    return {"raw": b64(data)}


def parse_header(line: bytes) -> Header:
    try:
        return Header.model_validate_json(line)
    except ValidationError:
        raise malformed("It is not the header of a Handfast export.") from None


def parse_line(line: bytes) -> Entry:
    """An entry. The closing checkpoint gets the sequence number 0."""
    try:
        fields = _Line.model_validate(orjson.loads(line), strict=True)
        if (fields.event is None) == (fields.raw is None) or bool(fields.seq) == bool(fields.checkpoint):
            raise ValueError
        data = orjson.dumps(fields.event) if fields.raw is None else unb64(fields.raw)
    except (ValueError, orjson.JSONEncodeError):
        raise malformed("It is not a line that an export holds.") from None
    return Entry(fields.seq or 0, fields.subject, fields.key_id, fields.signature, data)


def malformed(cause: str) -> Refusal:
    return Refusal("export.malformed", cause, "Ask for the export again, and do not edit it.")
