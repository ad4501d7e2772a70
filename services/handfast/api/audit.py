"""For auditors: export the log, replay an export, verify a receipt."""

import asyncio
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from handfast.api.session import Session, StrPath
from handfast.contracts.receipt import Receipt, Statement
from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Trust
from handfast.events import export as lines
from handfast.events import replay as auditor
from handfast.events.bodies import Checkpoint
from handfast.events.signing import Entry
from handfast.events.signing import verify as verify_entry
from handfast.services.runtime.files import check_writable, explained, read_json, replacing
from handfast.services.runtime.node import patiently

if TYPE_CHECKING:
    from handfast.services.host import Host

_BOM = b"\xef\xbb\xbf"


async def export(session: Session, out: StrPath) -> int:
    """Write the whole log as JSON Lines, closed by a fresh checkpoint. Returns the number of entries."""
    check_writable(Path(out).parent)
    async with session._using("receipt") as host:
        closing, checkpoint = await _fresh_checkpoint(host)
        with replacing(Path(out)) as file:
            file.write(lines.header_line())
            async for entry in host.store.scan(checkpoint.through):
                file.write(lines.entry_line(entry))
            file.write(lines.entry_line(closing, closing=True))
    return checkpoint.through


async def replay(log: StrPath, trust: StrPath, *, checkpoint: StrPath | None = None) -> auditor.Audit:
    """Audit an export with public keys alone.

    `checkpoint` is an earlier export, or just its last line; the log must extend it.
    """
    if Path(log).is_dir():
        cause = f"{log} is a folder. `replay` audits an exported log, and never runs a parent or a bundle."
        raise Refusal("replay.not_a_log", cause, "Use `handfast run` for that, or `handfast export` first.")
    keys = read_json(Trust, Path(trust))
    held = _held_checkpoint(Path(checkpoint)) if checkpoint is not None else None
    with explained(Path(log)), Path(log).open("rb") as file:
        return await asyncio.to_thread(auditor.replay, _lines(file), keys, held)


def verify(receipt: StrPath, trust: StrPath) -> Statement:
    """What a receipt says. Raises `Refusal` with the code `receipt.unproven` if it does not verify."""
    return read_json(Receipt, Path(receipt)).verify(read_json(Trust, Path(trust)))


async def _fresh_checkpoint(host: "Host") -> tuple[Entry, Checkpoint]:
    asked_at = host.node.ledger.position
    try:
        entry = await host.store.at(await patiently(host.bus.request_checkpoint))
    except Refusal:
        entry = None
    body = verify_entry(entry, host.node.ledger.trust).body if entry else None
    if entry is None or not isinstance(body, Checkpoint) or body.through < asked_at:
        cause = "The receipt service did not sign a fresh checkpoint, and an export is incomplete without one."
        raise Refusal("export.no_checkpoint", cause, "Start it with `handfast serve receipt`.")
    return entry, body


def _lines(file: BinaryIO) -> Iterator[bytes]:
    """A line past the limit comes in pieces, none of which parses."""
    while line := file.readline(lines.MAX_LINE_BYTES):
        yield line.removeprefix(_BOM)


def _held_checkpoint(path: Path) -> Entry:
    last = b""
    with explained(path), path.open("rb") as file:
        for line in _lines(file):
            last = line if line.strip() else last
    try:
        return lines.parse_line(last)
    except Refusal:
        cause = f"{path} does not end with a checkpoint."
        raise Refusal("file.invalid", cause, "Give an earlier export, or its last line.") from None
