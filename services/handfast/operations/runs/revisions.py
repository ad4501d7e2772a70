"""A name for how a run stood when a person looked, and what has happened to it since.

A revision names the run's latest move. A decision is refused only for a later move that bears on it, so two people
can answer two steps of one run, and a run's own progress never gets in the way of cancelling it.
"""

from collections.abc import Iterable
from itertools import pairwise

from handfast.contracts.encoding import sha256
from handfast.contracts.outcomes import IN_WORDS
from handfast.contracts.refusal import Refusal
from handfast.events.log.bodies import (
    Answered,
    Asked,
    Body,
    Checked,
    Doubted,
    Rechecked,
    Requested,
    Resolved,
    Restored,
    Stopped,
)
from handfast.events.log.signing import Event
from handfast.events.run.state import Run
from handfast.events.run.steps import Step
from handfast.events.views.wording import FINDINGS

_BY_A_PERSON = (Answered, Rechecked, Resolved, Stopped, Restored)


def revision_of(run: Run) -> str:
    return _name(run, _moves(run)[-1])


def moves_since(run: Run, revision: str, *, step: Step | None = None, whole_run: bool = False) -> list[Event[Body]]:
    """The later moves that bear on a decision about one `step`, about the `whole_run`, or both."""
    return [
        move
        for move in _after(run, revision)
        if (step and _bears_on(run, step, move)) or (whole_run and isinstance(move.body, _BY_A_PERSON))
    ]


def latest_read(step: Step) -> Event[Checked] | None:
    return next(reversed(step.rechecks.values()), step.check)


def read_shown(run: Run, step: Step, revision: str | None) -> Event[Checked] | None:
    """The read that a person has seen: the latest, or the one that stood at their `revision`."""
    if revision is None:
        return latest_read(step)
    unseen = _after(run, revision)
    return next((read for read in reversed([step.check, *changed_reads(step)]) if read not in unseen), None)


def check_unmoved(run: Run, revision: str | None, *, step: Step | None = None, whole_run: bool = False) -> None:
    if revision is not None and (moves := moves_since(run, revision, step=step, whole_run=whole_run)):
        raise Refusal(
            "run.changed", f"The run has changed since you looked. {describe_moves(run, moves)}", _look_again(run)
        )


def interruptions(run: Run, step: Step) -> list[Event[Body]]:
    """What has taken a step's question away, other than its answer."""
    moves = (move for move in _moves(run) if move is not step.ask and move is not step.answer)
    return [move for move in moves if _bears_on(run, step, move)]


def changed_reads(step: Step) -> list[Event[Checked]]:
    """The reads that people asked for, and that found something other than the read before."""

    def finding(read: Event[Checked] | None) -> object:
        return read and (read.body.verdict, read.body.reason, read.body.other_changes)

    reads = pairwise([step.check, *step.rechecks.values()])
    return [read for before, read in reads if read and finding(read) != finding(before)]


def describe_moves(run: Run, moves: Iterable[Event[Body] | None]) -> str:
    """Who did what. It holds no value and no note."""
    return " ".join(_sentence(run, move) for move in moves if move)


def carried_on(later: Run) -> str:
    return f"{later.request.signer.holder} carried the run on as run {later.id}."


def _moves(run: Run) -> list[Event[Body]]:
    """The events that change what a person is asked, or what they would answer."""
    steps = run.steps.values()
    decisive = {step.ending.digest for step in steps if step.ending}
    decisive |= {
        event.digest for step in steps for event in (step.resolution, run.closure, *changed_reads(step)) if event
    }
    always = (Requested, Asked, Answered, Stopped, Restored, Doubted)
    return [event for event in run.events if isinstance(event.body, always) or event.digest in decisive]


def _after(run: Run, revision: str) -> list[Event[Body]]:
    moves = _moves(run)
    names = [_name(run, move) for move in moves]
    if revision not in names:
        cause = f"Run {run.id} has no such revision. It is mistyped, another run's, or was lost in a restore."
        raise Refusal("run.unknown_revision", cause, _look_again(run))
    return moves[names.index(revision) + 1 :]


def _bears_on(run: Run, step: Step, move: Event[Body]) -> bool:
    if isinstance(move.body, Rechecked):  # `saved` and `not_saved` are judged by a read of their own.
        return False
    return move.address.step == step.name or isinstance(move.body, Stopped | Restored) or move is run.closure


def _name(run: Run, move: Event[Body]) -> str:
    return sha256(f"revision\0{run.id}\0{move.digest}".encode())[:12]


def _sentence(run: Run, move: Event[Body]) -> str:
    who, name = move.signer.holder, move.address.step
    match move.body:
        case Asked():
            return f"Step {name} began to wait for an answer."
        case Answered(approved=approved):
            return f"{who} {'approved' if approved else 'declined'} step {name}."
        case Rechecked():
            asker = run.steps[name].inquiries[move.address.mark].signer.holder
            return f"{asker} had the record of step {name} read again, and that read found something else."
        case Resolved(finding=finding):
            return f"{who} {FINDINGS[finding]}, at step {name}."
        case Stopped():
            return f"{who} cancelled the run."
        case Doubted():
            return f"An executor reported that step {name} may have been sent before the log was restored."
        case Restored():
            return f"{who} signed for a log that was restored from a backup."
    return " ".join(
        f"Step {step.name} ended: {IN_WORDS[step.ending.outcome].lower()}."
        for step in run.steps.values()
        if step.ending and step.ending.digest == move.digest
    )


def _look_again(run: Run) -> str:
    return f"See `handfast status {run.id}`, and decide again."
