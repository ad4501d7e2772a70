"""nats-py's client, able to tell whether a message's headers are exactly those that we append with."""

import re

from nats.aio.client import Client

from handfast.events.log.signing import Entry

KEY_HEADER = "Handfast-Key-Id"
SIGNATURE_HEADER = "Handfast-Signature"
ONLY_IF_EMPTY = "Nats-Expected-Last-Subject-Sequence"

_VALUE = r"([\w+/=-]+)"
_OURS = re.compile(
    f"NATS/1\\.0\r\n{ONLY_IF_EMPTY}: 0\r\n{KEY_HEADER}: {_VALUE}\r\n{SIGNATURE_HEADER}: {_VALUE}\r\n\r\n".encode()
)


def headers_for(entry: Entry) -> dict[str, str]:
    # Never Nats-Msg-Id: a rival with the same id would be told that it had won.
    return {ONLY_IF_EMPTY: "0", KEY_HEADER: entry.key_id, SIGNATURE_HEADER: entry.signature}


class ExactHeaders(dict[str, str]):
    """They can be read in one way only, so the server stored their message only because its slot was empty.

    Parsed headers cannot show that: the server obeys the first of two with one name, and nats-py keeps the last.
    """


class Connection(Client):
    async def _process_headers(self, headers: bytes | None) -> dict[str, str] | None:
        if ours := _OURS.fullmatch(headers or b""):
            return ExactHeaders({ONLY_IF_EMPTY: "0", KEY_HEADER: ours[1].decode(), SIGNATURE_HEADER: ours[2].decode()})
        return await super()._process_headers(headers)
