"""The files of an archive's folder. Each is an export of one stretch, named by its first and last entries."""

import hashlib
import mmap
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from handfast.contracts.refusal import Refusal
from handfast.events.audit.export import MAX_LINE_BYTES, parse_line
from handfast.events.log.bodies import Archived
from handfast.events.log.catalogue import ArchivedRun
from handfast.events.log.signing import Entry
from handfast.events.log.slots import Address
from handfast.services.site import locks
from handfast.services.site.files import explained, read_lines, sync

_NAME = re.compile(r"(\d{16})-(\d{16})\.jsonl")
_PENDING = ".pending"  # Until the log has the archive's event, so that `*.jsonl` is always one log.


class Stretch(NamedTuple):
    first: int
    last: int

    @classmethod
    def of(cls, archive: Archived) -> "Stretch":
        return cls(archive.after + 1, archive.through)

    @property
    def name(self) -> str:
        return f"{self.first:016d}-{self.last:016d}.jsonl"


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.draft = path / ".draft"
        self.values = path / "values.db"
        self.unlocking = path / "unlocking"

    @contextmanager
    def locked(self) -> Iterator[None]:
        with explained(self.path, "write"):
            self.path.mkdir(parents=True, exist_ok=True)
        if (lock := locks.try_lock(self.path / ".lock")) is None:
            raise Refusal("archive.in_use", f"Another archive is being written to {self.path}.", "Wait for it to end.")
        with lock:
            # A kill can leave half a backup, with sealed keys that no erasure would reach.
            for abandoned in self.path.glob(f".{self.unlocking.name}.*"):
                with explained(abandoned, "write"):
                    abandoned.unlink()
            try:
                yield
            finally:
                self.draft.unlink(missing_ok=True)

    def stretches(self) -> list[Stretch]:
        with explained(self.path):
            names = [_NAME.fullmatch(path.name) for path in self.path.iterdir()]
        return sorted(Stretch(int(name[1]), int(name[2])) for name in names if name)

    def offer(self, stretch: Stretch) -> None:
        """Keep the draft, which is on the disk already, for an event that is about to name it."""
        self._rename(self.draft, stretch.name + _PENDING)

    def accept(self, archive: Archived) -> bool:
        """Give the file that this event names its name. False if the folder has no such file, whole."""
        name = Stretch.of(archive).name
        for path in (self.path / name, self.path / (name + _PENDING)):
            if path.is_file() and _digest(path) == archive.digest:
                self._rename(path, name)
                return True
        return False

    def drop_offers_before(self, through: int) -> None:
        """Those of attempts that were cut short, and whose events can no longer count."""
        for path in self.path.glob(f"*.jsonl{_PENDING}"):
            if (name := _NAME.fullmatch(path.stem)) and int(name[1]) <= through:
                with explained(path, "write"):
                    path.unlink()

    def entries_of(self, run: ArchivedRun, through: int) -> list[Entry]:
        """Those that the files hold. `through` is the last entry that any file does."""
        found, wanted = list[Entry](), run.first
        for stretch in self.stretches():
            if stretch.first <= wanted <= min(stretch.last, run.last):
                found += _entries_in(self.path / stretch.name, run.id)
                wanted = stretch.last + 1
        if wanted <= min(run.last, through):
            cause = f"Run {run.id} was archived to {run.file}, and {self.path} has no file with entry {wanted}."
            raise Refusal("archive.missing", cause, "Name the folder that holds that file.")
        return [entry for entry in found if entry.seq <= run.last]

    def _rename(self, path: Path, name: str) -> None:
        with explained(self.path, "write"):
            path.replace(self.path / name)
        sync(self.path)


def _digest(path: Path) -> str:
    """Of every line but the last, which must close it."""
    digest, last = hashlib.sha256(), b""
    for line in read_lines(path, MAX_LINE_BYTES):
        digest.update(last)
        last = line
    return digest.hexdigest() if last.startswith(b'{"checkpoint"') and last.endswith(b"\n") else ""


def _entries_in(path: Path, run_id: str) -> Iterator[Entry]:
    with explained(path), path.open("rb") as file:
        if not path.stat().st_size:
            return
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
            end = 0
            while (found := text.find(f".{run_id}.".encode(), end)) >= 0:
                start, end = text.rfind(b"\n", 0, found) + 1, text.find(b"\n", found) + 1 or len(text)
                try:
                    entry = parse_line(text[start:end])
                except Refusal:
                    raise damaged(path) from None
                if isinstance(entry, Entry) and (address := Address.parse(entry.subject)) and address.run == run_id:
                    yield entry


def damaged(path: Path) -> Refusal:
    remedy = "Put back a whole copy. `handfast replay` says what is wrong with this one."
    return Refusal("archive.damaged", f"{path} is not as it was archived.", remedy)
