"""One timeline for a run and its continuations."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from itertools import groupby
from typing import NamedTuple

from handfast.console import words
from handfast.contracts.process.labels import step_label
from handfast.events.log.bodies import Body
from handfast.events.log.signing import Event
from handfast.events.run.sealing import Secret
from handfast.events.run.state import Run
from handfast.events.run.steps import Step
from handfast.events.views.wording import describe


class Moment(NamedTuple):
    seq: int
    time: datetime
    step: str | None
    text: str
    note: str | None = None


def timeline(chain: list[Run], secrets: Mapping[str, Secret | None], only: str | None = None) -> Iterator[Moment]:
    """Items that went as planned are one line together. The timeline of `only` one step has all its events."""
    for run in chain:
        events = sorted([*run.events, *run.alerts, *run.shares], key=lambda event: event.seq)
        if only:
            yield from (_moment(run, event, secrets[run.id]) for event in events if event.address.step == only)
            continue
        plain = {name: step.child for name, step in run.steps.items() if step.position and _went_as_planned(step)}
        for child, grouped in groupby(events, key=lambda event: plain.get(event.address.step)):
            if child is None:
                yield from (_moment(run, event, secrets[run.id]) for event in grouped)
            else:
                yield _together(run, child, list(grouped))


def _went_as_planned(step: Step) -> bool:
    noted = step.answer is not None and step.answer.body.note is not None
    return step.work_stands and not (step.ever_in_doubt or step.first_pause or noted)


def _moment(run: Run, event: Event[Body], secret: Secret | None) -> Moment:
    note = secret.unbox_text(getattr(event.body, "note", None)) if secret else None
    step = step_label(run.plan, event.address.step) if event.address.step in run.steps else None
    wording = describe(run, event, words.cause)
    return Moment(event.seq, event.time, step, words.coordinators(run, event) or wording.brief or wording.full, note)


def _together(run: Run, child: str, events: list[Event[Body]]) -> Moment:
    first, last = (run.steps[event.address.step].position for event in (events[0], events[-1]))
    steps = [run.steps[event.address.step] for event in events]
    approvers = dict.fromkeys(step.answer.signer.holder for step in steps if step.answer)
    which = f"Item {first} was" if first == last else f"Items {first} to {last} were"
    approved = f"approved by {', '.join(approvers)}, " if approvers else ""
    return Moment(events[0].seq, events[-1].time, step_label(run.plan, child), f"{which} {approved}done and checked.")
