"""A table of every run, in SQLite. It is a projection of the log, holds no value, and may be deleted."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import NamedTuple, Self

from handfast.contracts.encoding import sha256
from handfast.contracts.refusal import Refusal
from handfast.events.run import waits
from handfast.events.run.state import Run
from handfast.events.views import attention
from handfast.services.site.files import explained

FILE = "runs.db"
NEWEST = 2**53  # Past every place in a log.

_SCHEMA = (
    "create table place (position, digest, checkpoint, signers)",
    "insert into place values (0, '', 0, '')",
    """create table run (seq integer primary key, id text unique, name, started_at, state, erased,
                         continued_by, words, as_of)""",
    "create index by_state on run (state, seq)",
    "create index of_erased on run (seq) where erased",
    "create table document (seq integer primary key, text)",  # Apart, so that a search reads few pages.
)
_COLUMNS = "seq, id, name, started_at, state, erased"


class Place(NamedTuple):
    """How far the table has followed the log."""

    position: int
    digest: str  # Of the entry there, which tells this log from a restored one.
    checkpoint: int  # Where a fold can pick up.
    signers: str  # The keys that were trusted: others could give other verdicts on old entries.


class Row(NamedTuple):
    seq: int  # Of its request.
    id: str
    name: str
    started_at: str
    state: str
    erased: bool

    @property
    def started(self) -> datetime:
        return datetime.fromisoformat(self.started_at)


def state_of(run: Run) -> str:
    """What the run needs from a person, or else how it stands. The table adds `continued`."""
    if needs := attention.needs(run):
        return needs[-1].kind
    if run.closure:
        return "closed"
    if run.ended and run.plan.parent.kind == "trial":
        return "trial"
    if run.outcome:
        return run.outcome.value
    return (
        "waiting" if any(waits.current(step) or step.is_yet_to_appear for step in run.watched.values()) else "running"
    )


class RunIndex:
    """Several processes may keep one file: a row only ever moves forward."""

    def __init__(self, folder: Path, shape: str, describe: Callable[[Run], str]) -> None:
        """`describe` gives the document to keep for a run. When its `shape` changes, the table starts again."""
        self._path = folder / FILE
        self._describe = describe
        self._version = int(sha256(repr((_SCHEMA, shape)).encode())[:7], 16)

    def __enter__(self) -> Self:
        with explained(self._path, "write"):
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self._explained():
            self._db = sqlite3.connect(self._path, timeout=30, isolation_level=None)
            self._db.execute("pragma journal_mode = wal")
            self._db.execute("pragma synchronous = normal")
        with self._writing():
            if self._db.execute("pragma user_version").fetchone()[0] != self._version:
                self._create()
        return self

    def __exit__(self, *_: object) -> None:
        self._db.close()

    @property
    def place(self) -> Place:
        return Place(*self._db.execute("select * from place").fetchone())

    def clear(self) -> None:
        with self._writing():
            self._create()

    def update(self, runs: Iterable[Run], as_of: int) -> None:
        with self._writing():
            for run in sorted(runs, key=lambda run: run.request.seq):
                self._put(run, as_of)

    def advance(self, since: int, place: Place) -> None:
        """Record that every change after `since` is in. Not if someone has cleared the table meanwhile."""
        with self._writing():
            change = "update place set position = ?, digest = ?, checkpoint = ?, signers = ?"
            self._db.execute(f"{change} where position between ? and ?", (*place, since, place.position))

    def oldest(self, state: str) -> list[Row]:
        return self._rows("state = ? order by seq", state)

    def after(self, seq: int, limit: int) -> list[Row]:
        return self._rows("seq > ? order by seq limit ?", seq, limit)

    def erased(self) -> list[int]:
        return [seq for (seq,) in self._db.execute("select seq from run where erased")]

    def search(self, words: str, state: str, before: int, limit: int, also: Iterable[int] = ()) -> list[Row]:
        """The newest runs in a state that have these words, or are among `also`. Empty text matches all."""
        where: dict[str, tuple[object, ...]] = {"seq < ?": (before,)}
        if state:
            where["state = ?"] = (state,)
        if words:
            among = "not erased and seq in (select value from json_each(?))"
            where[f"(instr(words, ?) or {among})"] = (words.casefold(), str(list(also)))
        arguments = [argument for group in where.values() for argument in group]
        return self._rows(f"{' and '.join(where)} order by seq desc limit ?", *arguments, limit)

    def counts(self) -> dict[str, int]:
        return dict(self._db.execute("select state, count(*) from run group by state"))

    def documents(self, last: int | None) -> list[tuple[str, str, str | None]]:
        """Oldest first: each run's id, its document, and the run that carried it on."""
        query = "select id, text, continued_by from run join document using (seq) order by seq desc limit ?"
        with self._explained():
            return self._db.execute(query, (-1 if last is None else last,)).fetchall()[::-1]

    def _rows(self, condition: str, *arguments: object) -> list[Row]:
        with self._explained():
            return list(map(Row._make, self._db.execute(f"select {_COLUMNS} from run where {condition}", arguments)))

    def _put(self, run: Run, as_of: int) -> None:
        step = attention.stopped_at(run)
        code = step.reason.code if step and step.reason else None
        name, seq, started = run.plan.parent.name, run.request.seq, run.request.time
        words = " ".join([run.id, name, code or "", f"{started.astimezone():%Y-%m-%d}"]).casefold()
        written = self._db.execute(
            """insert into run values (?, ?, ?, ?, ?, ?, null, ?, ?) on conflict (seq) do update set
               state = iif(continued_by is null, excluded.state, state),
               erased = excluded.erased, words = excluded.words, as_of = excluded.as_of where as_of < excluded.as_of""",
            (seq, run.id, name, started.isoformat(), state_of(run), run.erased, words, as_of),
        )
        if written.rowcount:
            self._db.execute("replace into document values (?, ?)", (seq, self._describe(run)))
        if earlier := run.request.body.continues:
            self._db.execute("update run set continued_by = ?, state = 'continued' where id = ?", (run.id, earlier))

    def _create(self) -> None:
        for table in ("place", "run", "document"):
            self._db.execute(f"drop table if exists {table}")
        for statement in (*_SCHEMA, f"pragma user_version = {self._version}"):
            self._db.execute(statement)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with self._explained(), self._db:
            self._db.execute("begin immediate")
            yield

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            remedy = "Check the disk and the permissions, or delete the file: it is rebuilt from the log."
            raise Refusal("index.unusable", f"Cannot use {self._path}: {error}.", remedy) from None
