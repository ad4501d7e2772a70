"""What stays in the object store when a stretch of the log is archived: a line for each run, and a few entries.

The archive's event names each part by its digest. The runs are split by id into shards, so finding one reads one.
"""

import re
import zlib
from collections.abc import Iterable, Iterator
from datetime import datetime

import orjson

from handfast.contracts.encoding import Model, added, b64, unb64
from handfast.contracts.outcomes import Outcome
from handfast.contracts.refusal import Refusal
from handfast.events.log.bodies import Archived
from handfast.events.log.signing import Entry, Event

TAG_DIGITS = 32

_FORMAT = b"handfast.catalogue/v1"
_RUNS_IN_A_SHARD = 2048
_MOST_SHARDS = 8192  # Their digests must fit in one event.
_SHARD_DIGITS = 4
_LINE_START = b'\n{"id":"'
_ID = re.compile(re.escape(_LINE_START) + rb"([0-9a-f]{32})")


class Summary(Model):
    """Enough of a finished run to answer whoever gives its key again."""

    name: str
    kind: str
    outcome: Outcome
    model_calls: int | None
    started_at: datetime
    inputs_tag: str  # Its first digits.
    bundles: str  # The same, of a digest of them all.
    submitter: str
    continues: str | None = added(None)
    closure: str | None = added(None)  # The mark of the event that closed it.
    batch: str | None = added(None)
    caller: str | None = added(None)


class ArchivedRun(Model):
    id: str
    file: str  # Where the archive that freed it was written.
    first: int  # Its line of continuations has no entry before this one.
    last: int
    summary: Summary | None  # None if the id had only rejected entries.
    erased: bool = added(False)


class RunArchived(Refusal):
    def __init__(self, run: ArchivedRun) -> None:
        ended = f" ended {run.summary.outcome}, and" if run.summary else ""
        cause = f"Run {run.id}{ended} was archived to {run.file}."
        super().__init__("run.archived", cause, "`status`, `export --run` and `erase` reach it with `--archive DIR`.")
        self.run = run


def is_in_place(archive: Event[Archived]) -> bool:
    return archive.body.after < archive.body.through < archive.seq and archive.address.mark == str(archive.body.through)


def shards_for(runs: int) -> int:
    return min(runs // _RUNS_IN_A_SHARD + 1, _MOST_SHARDS)


def shard_of(run_id: str, shards: int) -> int:
    return (int(run_id[:_SHARD_DIGITS], 16) * shards) >> (4 * _SHARD_DIGITS)


def shards_of_prefix(prefix: str, shards: int) -> range:
    low, high = (shard_of(prefix.ljust(_SHARD_DIGITS, digit), shards) for digit in "0f")
    return range(low, high + 1)


def pack(lines: Iterable[bytes]) -> bytes:
    return zlib.compress(b"\n".join([_FORMAT, *lines, b""]))


def pack_entries(entries: Iterable[Entry]) -> bytes:
    return pack(orjson.dumps([*entry[:4], b64(entry.data)]) for entry in entries)


class Part:
    """One blob of a catalogue, whose digest has been checked."""

    def __init__(self, packed: bytes) -> None:
        self._text = zlib.decompress(packed)

    @property
    def lines(self) -> list[bytes]:
        return self._text.splitlines()[1:]

    def entries(self) -> Iterator[Entry]:
        for seq, subject, key_id, signature, data in map(orjson.loads, self.lines):
            yield Entry(seq, subject, key_id, signature, unb64(data))

    def run_ids(self) -> list[str]:
        return [run_id.decode() for run_id in _ID.findall(self._text)]

    def files(self) -> set[str]:
        return {orjson.loads(line)["file"] for line in self.lines}

    def run(self, run_id: str) -> ArchivedRun | None:
        if (start := self._text.find(_LINE_START + run_id.encode())) < 0:
            return None
        return ArchivedRun.model_validate_json(self._text[start + 1 : self._text.index(b"\n", start + 1)])
