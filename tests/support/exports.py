"""Exports of histories that were built by hand."""

from handfast import api
from handfast.events.audit import export
from handfast.events.log import bodies
from handfast.events.log.signing import sign
from handfast.events.log.slots import Address, Slot
from tests.support.history import key


def closing_line(history, by="receipt", **changes) -> bytes:
    ledger = history.ledger
    body = bodies.Checkpoint(**{"through": ledger.position, "chain": ledger.chain, "live": ledger.live_ids} | changes)
    address = Address(Slot.CHECKPOINT, mark=export.CLOSING_MARK + "0" * 32)
    return export.entry_line(sign(body, address, key(by), history.now), closing=True)


def export_of(history, after=None, **closing) -> list[bytes]:
    entries = history.entries[after or 0 :]
    return [export.header_line(after=after), *map(export.entry_line, entries), closing_line(history, **closing)]


class Desk:
    """An auditor's folder."""

    def __init__(self, folder):
        self.folder = folder
        self.trust = folder / "trust.json"

    def write(self, name, lines):
        path = self.folder / name
        path.write_bytes(b"".join(lines))
        return path

    async def replay(self, history, lines=None, **options) -> api.Audit:
        self.trust.write_text(history.trust.model_dump_json())
        log = self.write("log.jsonl", export_of(history) if lines is None else lines)
        return await api.replay(log, self.trust, **options)


def found(audit) -> list[tuple]:
    return [(finding.line, finding.run_id, finding.reason.code) for finding in audit.findings]
