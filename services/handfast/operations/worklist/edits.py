"""Telling an edited row from new work, where a row's content is its key.

Run as new work, a corrected row would repeat the steps that its first run has done. So new rows are compared with the
rows that have left the latest batches. A sure match is a correction; a likely one that could save twice is refused.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from handfast.contracts.process.items import child_of
from handfast.contracts.process.plan import Plan
from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role
from handfast.events.log.bodies import Batched
from handfast.events.log.manifest import Manifest, Piece
from handfast.events.log.signing import Event
from handfast.operations.runs.inputs import fingerprint
from handfast.operations.runs.statuses import RunStatus
from handfast.operations.worklist.history import History
from handfast.operations.worklist.records import name_tag, open_contents
from handfast.operations.worklist.results import has_saved
from handfast.operations.worklist.standing import Standing, standings
from handfast.operations.worklist.table import Row, Table
from handfast.services.nats.batches import latest, manifest_of

if TYPE_CHECKING:
    from handfast.services.host import Host

BATCHES_COMPARED = 20

_Values: TypeAlias = dict[str, str]  # A digest of each input, as the steps take it.


class Earlier(NamedTuple):
    """A batch of the same process."""

    event: Event[Batched]
    runs: set[str]
    left: list[tuple[Piece, Standing]]  # Its rows that were run, and are not in the new file.
    is_copied: bool  # The new file is a later copy of it.


@dataclass
class Edits:
    corrects: dict[int, str] = field(default_factory=dict)  # By row: the run whose row it was.
    problems: dict[int, Refusal] = field(default_factory=dict)
    like_finished: dict[int, Refusal] = field(default_factory=dict)  # As likely to be the next piece of work.


async def earlier_batches(
    history: History, host: "Host", events: Sequence[Event[Batched]], table: Table, runs: set[str]
) -> list[Earlier]:
    """Newest first. `runs` are those that the new file's rows have, or would get."""
    same_work = [event for event in latest(events).values() if event.body.work == history.plan.work_digest]
    manifests: list[tuple[Event[Batched], Manifest]] = []
    for event in same_work[: -BATCHES_COMPARED - 1 : -1]:
        with suppress(Refusal):
            if event.body.batch != history.batch:
                manifests.append((event, await manifest_of(host.node, event)))
    name, found = name_tag(history.client, table), []
    gone = {piece.run for _, manifest in manifests for piece in manifest.pieces} - runs
    now = await standings(history.client, host, gone) if gone and table.keyed_by_content else {}
    for event, manifest in manifests:
        kept = sum(piece.run in runs for piece in manifest.pieces)
        left = [(piece, now[piece.run]) for piece in manifest.pieces if piece.run in now]
        is_mostly_kept = kept > 0 and 2 * kept >= len(manifest.pieces)
        # Where most rows needed correcting, few are kept. But then no row that was finished has gone.
        is_all_corrected = (
            table.keyed_by_content
            and (kept > 0 or manifest.name == name)
            and 2 * len(table.cells) >= event.body.rows
            and not any(standing.is_finished for _, standing in left)
        )
        is_copied = is_mostly_kept or is_all_corrected
        found.append(Earlier(event, manifest.runs, left if event.body.keyed_by_content else [], is_copied))
    return found


async def find_edits(history: History, earlier: Sequence[Earlier], new: Collection[Row], *, retry: bool) -> Edits:
    finder = _Finder(history, new, retry)
    for batch in sorted(earlier, key=lambda batch: not batch.is_copied) if new else ():
        await finder.compare(batch)
    return finder.edits()


class _Finder:
    def __init__(self, history: History, new: Collection[Row], retry: bool) -> None:
        self._history, self._plan, self._retry = history, history.plan, retry
        self._new = {row.number: row for row in new}
        self._ids = {row.number: history.own_id(row) for row in new}
        self._values: dict[int, _Values] = {}
        self._seen: set[str] = set()
        self._known: dict[int, str] = {}
        self._sure: list[tuple[int, str, Refusal]] = []
        self._unsure: dict[int, Refusal] = {}
        self._like_finished: dict[int, Refusal] = {}

    def edits(self) -> Edits:
        claims = Counter(number for number, _, _ in self._sure)
        problems = self._unsure | {number: problem for number, _, problem in self._sure if claims[number] > 1}
        corrects = {number: origin for number, origin, _ in self._sure if number not in problems} | self._known
        left = (
            {row: why for row, why in found.items() if row not in corrects} for found in (problems, self._like_finished)
        )
        return Edits(corrects, *left)

    async def compare(self, batch: Earlier) -> None:
        left = [(piece, standing) for piece, standing in batch.left if piece.run not in self._seen]
        self._seen.update(piece.run for piece, _ in left)
        left = [item for item in left if not await self._was_corrected_by_hand(*item)]
        left = [item for item in left if not item[1].is_closed and (batch.is_copied or not item[1].is_finished)]
        fresh = [number for number, run_id in self._ids.items() if run_id not in batch.runs]
        if not left or not fresh:
            return
        before: dict[int, Row] = {}
        for role in (Role.SUBMITTER, Role.PERSON):
            with suppress(Refusal):
                before = before or {
                    r.number: r for r in (await open_contents(self._history.node, batch.event, role)).rows
                }
        self._values = self._values or {number: _values_of(self._plan, row) for number, row in self._new.items()}
        for piece, standing in left:
            old = before.get(piece.rows[0])
            self._match(batch, piece, standing, _values_of(self._plan, old) if old else None, fresh)

    async def _was_corrected_by_hand(self, piece: Piece, standing: Standing) -> bool:
        """Whether `resume --param` has given its run exactly the values of a new row."""
        runs = (
            await self._history.runs_from(piece.run)
            if standing.run_id != piece.run and not standing.is_archived
            else []
        )
        found = {
            number: piece.run
            for run in runs
            if run.request.body.corrected
            for number, row in self._new.items()
            if self._history.has_values_of(run, row)
        }
        self._known |= found
        return bool(found)

    def _match(self, batch: Earlier, piece: Piece, standing: Standing, old: _Values | None, fresh: list[int]) -> None:
        number, status = piece.rows[0], standing.status(self._history.node)
        if standing.is_finished:
            if old and number in fresh and _resembles(old, self._values[number]):
                self._like_finished[number] = _likely(number, number, batch, status, is_finished=True)
            return
        saves = list(_inputs_of_saves(self._plan, status))
        repeating = [n for n in fresh if old and any(_agree(old, self._values[n], names) for names in saves)]
        similar = [n for n in fresh if old and batch.is_copied and _resembles(old, self._values[n])]
        likely = list(dict.fromkeys([*repeating, *similar]))
        is_harmless = status.outcome is not None and not any(has_saved(s) or s.in_doubt for s in status.steps)
        if batch.is_copied and (number in likely or len(likely) == 1):
            match = number if number in likely else likely[0]
            if self._retry or not is_harmless:  # Else it is new work, which repeats nothing.
                self._sure.append((match, piece.run, _likely(match, number, batch, status)))
        elif not is_harmless:
            in_its_place = [number] if batch.is_copied and number in fresh else []
            self._unsure |= {match: _likely(match, number, batch, status) for match in (*likely, *in_its_place)}


def _values_of(plan: Plan, row: Row) -> _Values:
    files = row.content.files
    return {name: files.get(name) or fingerprint(plan, {name: text}).digest for name, text in row.texts.items()}


def _resembles(old: _Values, new: _Values) -> bool:
    names = old.keys() | new.keys()
    changed = sum(old.get(name) != new.get(name) for name in names)
    return 2 * changed < len(names) or changed == 1 < len(names)


def _agree(old: Mapping[str, str], new: Mapping[str, str], names: Collection[str]) -> bool:
    return all(old.get(name) == new.get(name) for name in names)


def _inputs_of_saves(plan: Plan, status: RunStatus) -> Iterator[set[str]]:
    """For each save that stands or may, the inputs that decide it. A find-or-create is safe to run again."""

    def deciding(child: str) -> set[str]:
        sources = {origin.partition(".")[0] for origin in plan.handed(child).values()}
        return set(plan.supplied(child)).union(*map(deciding, sources))

    for step in status.steps:
        if (has_saved(step) or step.in_doubt) and plan.steps[child_of(step.name)].kind == "save":
            yield deciding(child_of(step.name)) | {step.name}


def _likely(number: int, was: int, batch: Earlier, status: RunStatus, *, is_finished: bool = False) -> Refusal:
    did = "is done" if is_finished else "is not finished, and may have saved a part"
    cause = (
        f"row {number}: It looks like an edit of row {was} of batch {batch.event.body.batch}, whose run "
        f"{status.run_id} {did}. As new work it could be saved twice."
    )
    if is_finished:
        mend = "Put the row back as it was, and correct the record in its system."
    else:
        mend = (
            f"Correct that run with `handfast resume {status.run_id} --param NAME=VALUE`. The row is then that run's."
        )
    return Refusal("worklist.edited", cause, f"{mend} Only if it is new work, add `--as-new-work`.")
