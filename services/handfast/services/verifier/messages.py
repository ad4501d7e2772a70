"""From the bytes of a mail message to a record."""

import codecs
import email.policy
import re
from collections.abc import Iterator
from contextlib import suppress
from email.errors import CloseBoundaryNotFoundDefect, MissingHeaderBodySeparatorDefect, StartBoundaryNotFoundDefect
from email.message import EmailMessage
from email.parser import BytesParser
from typing import Any, cast

from handfast.contracts.encoding import sha256
from handfast.contracts.values.records import Cell, Number, Record, unreadable

_CUT_SHORT = (CloseBoundaryNotFoundDefect, MissingHeaderBodySeparatorDefect, StartBoundaryNotFoundDefect)
_RECIPIENTS = ("to", "cc", "bcc")
_MAX_NESTING = 8  # Of messages attached to messages.
_CHARSETS = {"windows_31j": "cp932", "iso_8859_8_i": "iso8859_8", "iso_8859_6_i": "iso8859_6", "mac_ce": "mac_latin2"}


def _mail_charset(name: str) -> codecs.CodecInfo | None:
    """Names that mail uses for charsets which Python knows by others, such as `windows-874` and `x-sjis`."""
    plain = re.sub(r"^(windows|cp|ms|dos)_(?=[0-9]+$)", "cp", name.removeprefix("x_"))
    if (known := _CHARSETS.get(plain, plain)) != name:
        with suppress(LookupError):
            return codecs.lookup(known)
    return None


codecs.register(_mail_charset)  # `email` has no other way in for headers. It is asked only for unknown names.


class _Part(EmailMessage):
    def get_content_type(self) -> str:
        """An attached message is kept as its bytes. Parsed, it could not be written out the same again."""
        return "application/octet-stream" if self.holds_message else super().get_content_type()

    @property
    def holds_message(self) -> bool:
        return super().get_content_type().startswith("message/")


def _parsed(data: bytes) -> _Part:
    return cast(_Part, BytesParser(_Part, policy=email.policy.default).parsebytes(data))


def record_of(data: bytes, recipient: str | None) -> Record | None:
    """None if it is not for this case-folded address, however broken the rest of it is."""
    data = data.removeprefix(codecs.BOM_UTF8)
    head = re.split(rb"\r?\n\r?\n", data, maxsplit=1)[0]
    if recipient is not None and _is_for_others(head, recipient, ends_there=head == data):
        return None
    try:
        message = _parsed(data)
        whole = message.keys() and not any(_is_cut_short(part) for part in message.walk())
        record = _record(message) if whole else None
    except Exception:  # On malformed headers, `email` raises whatever its parser trips over.
        raise unreadable("read.malformed", "a mail message has a header that cannot be parsed") from None
    if record is None:
        raise unreadable("read.truncated", "a file is not a whole mail message")
    if recipient is not None and recipient not in _recipients(message):
        raise unreadable("read.malformed", "it is not clear whom a mail message is for")
    return record


def _is_for_others(head: bytes, recipient: str, *, ends_there: bool) -> bool:
    lines = re.findall(rb"(?im)^(?:to|cc|bcc)[ \t]*:.*(?:\n[ \t].*)*", head)
    if ends_there and lines and head.endswith(lines[-1]):
        return False  # It stops in the middle of its recipients.
    with suppress(Exception):
        message = BytesParser(policy=email.policy.default).parsebytes(head, headersonly=True)
        if recipient in _recipients(message):
            return False
        headers = [line for name in _RECIPIENTS for line in message.get_all(name, [])]
        if message.keys() and not _is_cut_short(message) and not any(line.defects for line in headers):
            return True
    # The parser may have dropped an address, so the text itself must not name ours.
    named = b"\n".join(lines).decode(errors="replace").casefold()
    return bool(lines) and not re.search(rf"(?<![\w.+-]){re.escape(recipient)}(?![\w-])", named)


def _is_cut_short(part: EmailMessage) -> bool:
    return any(isinstance(defect, _CUT_SHORT) for defect in part.defects)


def _record(message: _Part) -> Record:
    body: Any = message.get_body(("plain", "html"))
    return {
        **{header: list(_addresses(message, header)) for header in ("from", *_RECIPIENTS)},
        "message_id": str(message.get("Message-ID", "")).strip(),
        "subject": str(message.get("Subject", "")).strip(),
        "text": None if body is None else _text(body).replace("\r\n", "\n").strip(),
        "attachments": list(_attachments(message, body, _MAX_NESTING)),
    }


def _text(body: Any) -> str:
    try:
        return str(body.get_content())
    except LookupError:  # Such as `unknown-8bit`. What is not ASCII is marked as unknown, and so matches nothing.
        return str(body.get_payload(decode=True).decode("ascii", "replace"))


def _attachments(message: _Part, body: _Part | None, depth_left: int) -> Iterator[Cell]:
    for part in message.walk():
        content: Any = b"" if part.is_multipart() else part.get_payload(decode=True) or b""
        if part is not body and (part.get_filename() or part.get_content_disposition() == "attachment"):
            yield {"name": part.get_filename(), "sha256": sha256(content), "size": Number(len(content))}
        if part.holds_message and depth_left:
            yield from _attachments(_parsed(content), None, depth_left - 1)


def _recipients(message: EmailMessage) -> list[str]:
    return [address.casefold() for header in _RECIPIENTS for address in _addresses(message, header)]


def _addresses(message: EmailMessage, header: str) -> list[str]:
    found = (address.addr_spec for line in message.get_all(header, []) for address in line.addresses)
    return [text.encode(errors="surrogateescape").decode(errors="replace") for text in found]  # RFC 6532: raw UTF-8.
