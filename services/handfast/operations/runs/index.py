"""A table of every run, in SQLite. It is a projection of the log, holds no value in the clear, and may be deleted."""

import json
import secrets
import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple, Self, get_args

from handfast.contracts.encoding import sha256
from handfast.contracts.refusal import Refusal
from handfast.contracts.values.search import folded
from handfast.events.run import waits
from handfast.events.run.state import Run
from handfast.events.views import attention
from handfast.operations.runs.searchable import Searchable, edition_of
from handfast.services.site.files import explained
from handfast.services.site.sqlite import UNUSABLE

FILE = "runs.db"
NEWEST = 2**53  # Past every place in a log.
STATES = (
    *get_args(attention.NeedKind),
    "running",
    "waiting",
    "VERIFIED",
    "COMPLETED_UNVERIFIED",
    "HALTED",
    "closed",
    "replaced",
    "trial",
)
APART = ("replaced", "trial")  # They are no work of their own, so they are listed only on request.

_SHORTEST_ID = 6  # Fewer digits are likelier to be part of a record's number.
_TABLES = {
    "place": "position, digest, checkpoint, signers, epoch",
    # `first`, `started_at`, `day` and `ids` are of the whole line of continuations up to this run.
    "run": """seq integer primary key, id text unique, name, state, erased, continued_by, words, as_of, edition,
              batch, first, started_at, day, ids""",
    # Apart, so that a search reads few pages.
    "document": "seq integer primary key, text",
    "searchable": "seq integer primary key, text",
    "copy": "seq, audience, edition, box, primary key (seq, audience)",
    "audience": "id, key_id, sealed_key, primary key (id, key_id)",
}
_INDEXES = (
    "by_state on run (state, first)",
    "by_start on run (first)",
    "by_change on run (as_of)",
    "by_name on run (name, state)",
)
_COLUMNS = "seq, id, name, state, erased, edition, batch, first, started_at, ids"
_COPIES = "select seq, audience, edition, box from copy cross join audience on id = audience where key_id = ?"
_AMONG = "seq in (select value from json_each(?))"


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
    state: str
    erased: bool
    edition: int
    batch: str | None
    first: int
    started_at: str
    ids: str


class Wanted(NamedTuple):
    """What is empty does not narrow the search."""

    words: str = ""
    state: str = ""
    process: str = ""
    origins: Collection[str] | None = None  # The first runs of the only work that is wanted.
    since: date | None = None
    until: date | None = None
    before: int = NEWEST


class Copy(NamedTuple):
    """A run's opened values, encrypted again under a key that is sealed to each person in its audience."""

    seq: int
    audience: int
    edition: int
    box: bytes


def state_of(run: Run) -> str:
    """What the run needs from a person, or else how it stands. The table adds `continued`."""
    if needs := attention.needs(run):
        return needs[-1].kind
    if run.closure:
        return "replaced" if attention.was_replaced(run) else "closed"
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
        self._version = int(sha256(repr((_TABLES, _INDEXES, list(Searchable.model_fields), shape)).encode())[:7], 16)

    def __enter__(self) -> Self:
        with explained(self._path, "write"):
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self._explained():
            self._db = sqlite3.connect(self._path, timeout=30, isolation_level=None)
            self._db.execute("pragma journal_mode = wal")
            self._db.execute("pragma synchronous = normal")
            self._db.execute("pragma secure_delete = on")
        with self._writing():
            if self._db.execute("pragma user_version").fetchone()[0] != self._version:
                self._create()
        return self

    def __exit__(self, *_: object) -> None:
        self._db.close()

    @property
    def place(self) -> Place:
        return Place(*self._db.execute("select position, digest, checkpoint, signers from place").fetchone())

    @property
    def epoch(self) -> str:
        """It changes whenever the table begins again."""
        return str(self._select("select epoch from place")[0][0])

    def clear(self) -> None:
        with self._writing():
            self._create()

    def update(self, runs: Iterable[Run], as_of: int) -> None:
        runs = sorted(runs, key=lambda run: run.request.seq)
        with self._writing():
            for run in runs:
                self._put(run, as_of)
        self.forget(run.request.seq for run in runs if run.erased)

    def forget(self, places: Iterable[int]) -> None:
        """Destroy the copies of runs that are erased, in the file and in its journal."""
        if listed := list(places):
            with self._writing():
                self._db.execute(f"update run set erased = 1 where {_AMONG}", (str(listed),))
                held = self._db.execute(f"delete from copy where {_AMONG}", (str(listed),)).rowcount
            if held:
                self._select("pragma wal_checkpoint(truncate)")

    def drop_through(self, seq: int) -> None:
        """Forget the lines that an archive has taken. No erasure of theirs would reach this table."""
        if places := [place for (place,) in self._select("select seq from run where first <= ?", seq)]:
            self.forget(places)
            with self._writing():
                for table in ("run", "document", "searchable"):
                    self._db.execute(f"delete from {table} where {_AMONG}", (str(places),))

    def advance(self, since: int, place: Place) -> None:
        """Record that every change after `since` is in. Not if someone has cleared the table meanwhile."""
        with self._writing():
            change = "update place set position = ?, digest = ?, checkpoint = ?, signers = ?"
            self._db.execute(f"{change} where position between ? and ?", (*place, since, place.position))

    def oldest(self, state: str) -> list[Row]:
        return self._rows("state = ? order by first", state)

    def search(self, wanted: Wanted, limit: int, holds: Callable[[int, str], bool]) -> list[Row]:
        """The latest run of each piece of work, newest first. `holds` says whether a run's values have a word."""
        self._db.create_function("holds", 2, holds)
        where = [*_narrowing(wanted), ("first < ?", [wanted.before])]
        where.append(("state = ?", [wanted.state]) if wanted.state else ("state not in (?, ?)", list(APART)))
        # A name is often pasted as "Müller, Zoë".
        for word in {word.strip(',;"') or word for word in folded(_storable(wanted.words)).split()}:
            of_id = f" {word}" if len(word) >= _SHORTEST_ID else "none"
            where.append(
                (
                    "(instr(words, ?) or day = ? or instr(ids, ?) or not erased and holds(seq, ?))",
                    [word, word, of_id, word],
                )
            )
        condition, arguments = _all_of(where)
        return self._rows(f"{condition} order by first desc limit ?", *arguments, limit)

    def counts(self, wanted: Wanted) -> dict[str, int]:
        """By state, and whatever the words."""
        condition, arguments = _all_of(_narrowing(wanted))
        return dict(self._select(f"select state, count(*) from run where {condition} group by state", *arguments))

    def has_work_among(self, places: Collection[int]) -> bool:
        query = f"select 1 from run where state not in ('continued', ?, ?) and {_AMONG} limit 1"
        return any(self._select(query, *APART, str(list(places))))

    def processes(self) -> list[str]:
        return [name for (name,) in self._select("select distinct name from run where state != 'trial' order by name")]

    def changed_after(self, position: int) -> list[tuple[int, int, bool]]:
        """Oldest first: the place, the edition and the erasure of each run that a search can give."""
        query = "select seq, edition, erased from run where as_of > ? and continued_by is null"
        return sorted(self._select(query, position))

    def searchable(self, places: list[int]) -> list[tuple[int, str, int, Searchable]]:
        query = f"select seq, id, edition, text from run join searchable using (seq) where not erased and {_AMONG}"
        rows = self._select(query, str(places))
        return [(seq, run_id, edition, Searchable.model_validate_json(text)) for seq, run_id, edition, text in rows]

    def copies_before(self, key_id: str, seq: int, limit: int) -> list[Copy]:
        return list(
            map(Copy._make, self._select(f"{_COPIES} and seq < ? order by seq desc limit ?", key_id, seq, limit))
        )

    def copies_of(self, key_id: str, places: Iterable[int]) -> list[Copy]:
        return list(map(Copy._make, self._select(f"{_COPIES} and {_AMONG}", key_id, str(list(places)))))

    def keep_copies(self, copies: list[Copy], epoch: str) -> None:
        """Not of a run that was erased while it was being opened."""
        with self._writing():
            for copy in copies if epoch == self.epoch else ():
                self._db.execute("delete from copy where seq = ? and edition < ?", (copy.seq, copy.edition))
                self._db.execute(
                    "replace into copy select seq, ?2, ?3, ?4 from run where seq = ?1 and not erased", copy
                )

    def add_audience(self, sealed_keys: Mapping[str, str]) -> int:
        audience = secrets.randbits(53)
        with self._writing():
            self._db.executemany(
                "insert into audience values (?, ?, ?)", [(audience, *key) for key in sealed_keys.items()]
            )
        return audience

    def audience_key(self, audience: int, key_id: str) -> str:
        found = self._select("select sealed_key from audience where id = ? and key_id = ?", audience, key_id)
        return found[0][0] if found else ""

    def documents(self, last: int | None) -> list[tuple[str, str, str | None]]:
        """Oldest first: each run's id, its document, and the run that carried it on."""
        query = "select id, text, continued_by from run join document using (seq) order by seq desc limit ?"
        with self._explained():
            return self._db.execute(query, (-1 if last is None else last,)).fetchall()[::-1]

    def latest_of(self, origins: Iterable[str]) -> list[tuple[str, str, str, str]]:
        """Each of these runs that there is, with the id, state and document of the last run that carries it on."""
        query = """with recursive line (origin, id) as (
                       select value, value from json_each(?)
                       union all select origin, continued_by from line join run using (id) where continued_by not null)
                   select origin, id, run.state, text from line join run using (id) join document using (seq)
                   where continued_by is null"""
        with self._explained():
            return self._db.execute(query, (json.dumps(list(origins)),)).fetchall()

    def _rows(self, condition: str, *arguments: object) -> list[Row]:
        return list(map(Row._make, self._select(f"select {_COLUMNS} from run where {condition}", *arguments)))

    def _select(self, query: str, *arguments: object) -> list[Any]:
        with self._explained():
            return self._db.execute(query, arguments).fetchall()

    def _put(self, run: Run, as_of: int) -> None:
        step = attention.stopped_at(run)
        code = step.reason.code if step and step.reason else ""
        name, seq, started, earlier = (
            run.plan.parent.name,
            run.request.seq,
            run.request.time,
            run.request.body.continues,
        )
        line = self._db.execute("select first, started_at, day, ids from run where id = ?", (earlier,)).fetchone()
        *start, ids = line or (seq, started.isoformat(), f"{started.astimezone():%Y-%m-%d}", "")
        standing = state_of(run), run.erased, folded(f"{name} {code}"), as_of, edition_of(run)
        written = self._db.execute(
            """insert into run values (?, ?, ?, ?, ?, null, ?, ?, ?, ?, ?, ?, ?, ?) on conflict (seq) do update set
               state = iif(continued_by is null, excluded.state, state), erased = erased or excluded.erased,
               words = excluded.words, as_of = excluded.as_of, edition = excluded.edition
               where as_of < excluded.as_of""",
            (seq, run.id, name, *standing, run.batch, *start, f"{ids} {run.id}"),
        )
        if written.rowcount:
            self._db.execute("replace into document values (?, ?)", (seq, self._describe(run)))
            self._db.execute("replace into searchable values (?, ?)", (seq, Searchable.of(run).model_dump_json()))
        if earlier:
            self._db.execute("update run set continued_by = ?, state = 'continued' where id = ?", (run.id, earlier))

    def _create(self) -> None:
        for table, columns in _TABLES.items():
            self._db.execute(f"drop table if exists {table}")
            self._db.execute(f"create table {table} ({columns})")
        for index in _INDEXES:
            self._db.execute(f"create index {index}")
        self._db.execute("insert into place values (0, '', 0, '', ?)", (secrets.token_hex(8),))
        self._db.execute(f"pragma user_version = {self._version}")

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with self._explained(), self._db:
            self._db.execute("begin immediate")
            yield

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except UNUSABLE as error:
            remedy = "Check the disk and the permissions, or delete the file: it is rebuilt from the log."
            raise Refusal("index.unusable", f"Cannot use {self._path}: {error}.", remedy) from None


def _narrowing(wanted: Wanted) -> list[tuple[str, list[Any]]]:
    given = {"name = ?": _storable(wanted.process), "day >= ?": wanted.since, "day <= ?": wanted.until}
    if wanted.origins is not None:
        given["first in (select seq from run where id in (select value from json_each(?)))"] = json.dumps(
            [*wanted.origins]
        )
    return [("state != 'continued'", []), *((test, [str(value)]) for test, value in given.items() if value)]


def _storable(typed: str) -> str:
    """A command line can hold bytes that are not UTF-8."""
    return typed.encode(errors="replace").decode()


def _all_of(where: list[tuple[str, list[Any]]]) -> tuple[str, list[Any]]:
    return " and ".join(test for test, _ in where), [argument for _, group in where for argument in group]
