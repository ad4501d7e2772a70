"""What a site hands to an auditor: the log, or one value from it."""

from pathlib import Path
from typing import TYPE_CHECKING

from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role
from handfast.events.audit import disclosure
from handfast.events.audit.export import MAX_LINE_BYTES, entry_line, header_line, parse_line
from handfast.events.log import slots
from handfast.events.log.bodies import Checkpoint
from handfast.events.log.signing import EMPTY_CHAIN, Entry, verify
from handfast.operations.archives.reading import entries_behind, folder_of, reach_run
from handfast.operations.session import Client, Session, StrPath
from handfast.services.site.files import check_writable, read_lines, replacing, write_bytes

if TYPE_CHECKING:
    from handfast.services.host import Host


async def export(session: Session, out: StrPath, *, after: StrPath | None = None, run_id: str | None = None) -> int:
    """Write the log as JSON Lines, closed by a fresh checkpoint. Returns the number of entries written.

    With `after`, an earlier export or its last line, only what came since. With `run_id`, only that run.
    Once the log is archived, a whole export starts where the archive's files end.
    """
    client = Client.of(session)
    path = Path(out)
    if after is not None and run_id is not None:
        raise Refusal("usage", "An export is a continuation or of one run, not both.", "Leave one out.")
    check_writable(path.parent)
    if run_id is not None:
        return await _export_run(client, path, run_id)
    held = None if after is None else last_checkpoint(Path(after))
    if after is not None and path.exists() and path.samefile(after):
        cause = f"The continuation would replace {after}, without which it cannot be replayed."
        raise Refusal("export.overwrites", cause, "Give it a name of its own.")
    async with client.open_log("receipt") as host:
        return await _export_log(host, path, _covered(host, held) if held else None)


async def disclose(session: Session, run_id: str, value: str, out: StrPath) -> None:
    """Write one input, or one `STEP.FACT`, in the clear with its salt. It needs a person's key."""
    async with Client.of(session).open_log() as host:
        run = await reach_run(host.node, run_id, folder_of(Client.of(session)))
        shown = disclosure.disclose(run, await host.node.secret(Role.PERSON, run), value)
    write_bytes(Path(out), shown.model_dump_json(indent=2).encode() + b"\n", private=True)


def last_checkpoint(path: Path) -> Entry:
    last = b""
    for line in read_lines(path, MAX_LINE_BYTES):
        last = line if line.strip() else last
    try:
        entry = parse_line(last)
    except Refusal:
        entry = None
    if isinstance(entry, Entry) and (address := slots.Address.parse(entry.subject)) and address.slot == Checkpoint.slot:
        return entry
    raise Refusal(
        "file.invalid", f"{path} does not end with a checkpoint.", "Give an earlier export, or its last line."
    )


async def _export_log(host: "Host", path: Path, earlier: Checkpoint | None) -> int:
    from handfast.services.receipt.closing import request_closing

    closing, checkpoint = await request_closing(host.bus, host.node)
    archive = host.node.ledger.archive
    start = earlier or (archive.body if archive else None)
    position, chain = (start.through, start.chain) if start else (0, EMPTY_CHAIN)
    if archive and position < host.store.freed:
        cause = f"The entries after that export are archived, through entry {archive.body.through}."
        remedy = "Export without --after. Replay the archive's files and then that, with the earlier as --checkpoint."
        raise Refusal("export.archived", cause, remedy)
    written = checkpoint.through - position
    with replacing(path) as file:
        file.write(header_line(after=position if start else None))
        async for entry in host.store.scan(checkpoint.through, start=position + 1):
            file.write(entry_line(entry))
            position, chain = entry.seq, entry.chained(chain)
        if (position, chain) != (checkpoint.through, checkpoint.chain):
            raise _not_continued() if earlier else _not_as_signed()
        file.write(entry_line(closing, closing=True))
    return written


async def _export_run(client: Client, path: Path, run_id: str) -> int:
    async with client.open_log() as host:
        run_id = (await reach_run(host.node, run_id, folder_of(client))).id
        kept = await entries_behind(host.node, run_id, folder_of(client))
    write_bytes(path, header_line(run=run_id, entries=len(kept)) + b"".join(map(entry_line, kept)))
    return len(kept)


def _covered(host: "Host", held: Entry) -> Checkpoint:
    try:
        body = verify(held, host.node.ledger.trust).body
    except Refusal:
        raise _not_continued() from None
    assert isinstance(body, Checkpoint)
    return body


def _not_continued() -> Refusal:
    cause = "The log does not extend the earlier export: it is another log, or was restored or rewritten since."
    return Refusal("export.not_continued", cause, "Keep the earlier export, and make a whole one.")


def _not_as_signed() -> Refusal:
    cause = "The entries that the server returned are not those that the receipt service signed for."
    return Refusal("export.not_as_signed", cause, "Try again. If it repeats, the store was changed: find out by whom.")
