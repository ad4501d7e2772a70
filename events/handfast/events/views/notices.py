"""What monitors hear. A notice is a function of the log, so every replica gives it the same id."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any, Literal, TypeAlias, get_args

from pydantic import AwareDatetime, ConfigDict, Field

from handfast.contracts.encoding import Instant, Model, added, sha256
from handfast.contracts.outcomes import Outcome, StepOutcome
from handfast.contracts.refusal import Reason
from handfast.events.log.bodies import Alert, Attested, PlanLogged
from handfast.events.log.signing import Event
from handfast.events.log.slots import FROM_CLAIM, NONE
from handfast.events.run.state import Run
from handfast.events.run.steps import SENT_BEFORE_RESTORE, UNCONFIRMED, UNSENT, Step
from handfast.events.views.troubles import Trouble

Kind: TypeAlias = Literal[
    "halt",
    "reconciliation",
    "resolution",
    "approval",
    "overdue",
    "expiry",
    "rejected",
    "alert",
    "recovery",
    "heartbeat",
]
KINDS: tuple[Kind, ...] = get_args(Kind)

_STOPS: dict[StepOutcome, Kind] = {
    StepOutcome.HALTED_BEFORE_EFFECT: "halt",
    StepOutcome.RECONCILIATION_REQUIRED: "reconciliation",
}
_IN_DOUBT = StepOutcome.RECONCILIATION_REQUIRED
_HALTED = Reason(code="run.stopped", cause="The step could not start.", remedy="See the run's status.")


class NoticeData(Model):
    model_config = ConfigDict(extra="ignore")  # A monitor outlives the release that it was written for.

    kind: str = Field(examples=list(KINDS))
    code: str
    cause: str
    remedy: str
    seq: int = Field(description="The log entry that gave rise to it. In a heartbeat, all up to here is reported.")
    run_id: str | None = None
    process: str | None = None
    step: str | None = None
    system: str | None = None
    outcome: str | None = Field(None, description="The step's, in a halt or a reconciliation.")
    admission_id: str | None = None
    expires_at: AwareDatetime | None = Field(
        None, description="Of the question or the admission. In a heartbeat, expiries up to here are reported."
    )
    entry_digest: str | None = Field(None, description="In a heartbeat, the SHA-256 of entry `seq`.")
    about: str | None = added(None, description="With `code`, it names a trouble, in its alert and in its recovery.")


class Notice(Model):
    """A CloudEvent with a code and no values."""

    model_config = ConfigDict(extra="ignore")

    specversion: Literal["1.0"] = "1.0"
    id: str
    source: Literal["urn:handfast:notices"] = "urn:handfast:notices"
    type: str
    subject: str
    time: Instant
    datacontenttype: Literal["application/json"] = "application/json"
    data: NoticeData


def notice_subject(kind: str, system: str | None = None) -> str:
    return f"handfast.notices.{kind}.{system or NONE}"


def notice_type(kind: str) -> str:
    return f"handfast.notice.{kind}.v1"


def of_run(run: Run, after: int, *, just_now: bool = False) -> Iterator[Notice]:
    """The notices that a run's entries beyond `after` gave rise to. If that is one entry, say `just_now`."""
    request = run.request
    if request.body.continues and request.seq > after:
        cause = f"A person resumed the run, as run {run.id}."
        reason = Reason(code="resolution.resumed", cause=cause, remedy="Any new stop is reported under that id.")
        place = _place(run, None) | {"run_id": request.body.continues}
        yield _notice("resolution", request.digest, request.time, reason, seq=request.seq, **place)
    for step in (run.watched if just_now else run.steps).values():
        if step.ask and step.ask.seq > after:
            reason = Reason(
                code="approval.waiting",
                cause=f"Step {step.name} waits for a person.",
                remedy=f"Answer with `handfast approve {run.id} {step.name}`, or `decline`.",
            )
            yield _about("approval", run, step, step.ask, reason, expires_at=step.ask.body.expires_at)
        if step.ending and step.ending.outcome in _STOPS and step.ending.reason != UNCONFIRMED:
            yield from _stop(run, step, after)
        for doubt in step.doubts:
            if doubt.seq > after and step.ending and step.ending.digest != doubt.digest:
                yield _about("reconciliation", run, step, doubt, SENT_BEFORE_RESTORE, outcome=_IN_DOUBT)
        if (attested := step.attested_unsent) and attested.seq > after:
            reason = UNSENT.model_copy(update={"code": "resolution.unsent"})
            name = f"{run.id}\0{step.name}\0{attested.digest}"
            yield _notice("resolution", name, attested.time, reason, seq=attested.seq, **_place(run, step))
        # A halted step is never in doubt, but a person may close its run by dealing with it outside.
        closed_here = run.closure and (run.closure.address.run, run.closure.address.step) == (run.id, step.name)
        for settled in (step.resolution, run.closure if closed_here and run.closure is not step.resolution else None):
            if settled and settled.seq > after:
                finding = settled.body.finding
                cause = f"A person settled step {step.name} as {finding.replace('_', ' ')}."
                reason = Reason(code=f"resolution.{finding}", cause=cause, remedy="Its scope is free.")
                yield _about("resolution", run, step, settled, reason)
    if run.ended:
        yield from _stops_at_end(run, after)
    for alert in run.alerts:
        if alert.seq > after and alert.body.reason.code == "run.overdue":
            yield _about("overdue", run, run.steps.get(overdue_step(alert.address.mark)), alert, alert.body.reason)
        elif alert.seq > after:
            yield _about("alert", run, None, alert, alert.body.reason)


def of_alert(alert: Event[Alert], run_id: str | None) -> Notice:
    """An alert of the log as a whole. `run_id` is of the entry that it reports."""
    kind: Kind = "alert" if alert.body.entry is None else "rejected"
    return _notice(kind, alert.digest, alert.time, alert.body.reason, seq=alert.seq, run_id=run_id)


def of_lost_runs(attested: Event[Attested]) -> Iterator[Notice]:
    """Runs that acted, and that a restore has lost whole. Nothing else in the log tells of them."""
    for run_id, steps in attested.body.lost_runs.items():
        reason = Reason(
            code="log.lost_run",
            cause=f"An executor claimed {', '.join(steps)} in run {run_id}, which the restored log lacks.",
            remedy="Find its work from your receipts, before it is submitted again.",
        )
        yield _notice(
            "alert", f"{attested.body.restore}\0{run_id}", attested.time, reason, seq=attested.seq, run_id=run_id
        )


def expiries(logged: Event[PlanLogged], now: datetime) -> Iterator[tuple[tuple[str, ...], Notice]]:
    """The warning for each of a plan's admissions, under a name that its renewal will share."""
    plan = logged.body.plan
    for name, step in plan.steps.items():
        if admission := step.any_admission:
            payload = admission.payload
            reason = Reason(
                code="admission.expiring",
                cause=f"The admission of step {name} expires at {payload.expires_at}.",
                remedy="Qualify it again, and point the process at the new admission.",
            )
            notice = _notice(
                "expiry",
                f"{payload.admission_id}\0{plan.parent.name}\0{name}",
                now,
                reason,
                seq=logged.seq,
                process=plan.parent.name,
                step=name,
                system=step.interface.system,
                admission_id=payload.admission_id,
                expires_at=payload.expires_at,
            )
            yield (plan.parent.name, name, step.bundle_digest), notice


def heartbeat(now: datetime, seq: int, entry_digest: str | None, warned_until: datetime) -> Notice:
    reason = Reason(
        code="heartbeat",
        cause=f"The receipt service is alive, and has reported the log through entry {seq}.",
        remedy="If these stop, halts may be going unreported.",
    )
    fields = {"seq": seq, "entry_digest": entry_digest, "expires_at": warned_until}
    return _notice("heartbeat", f"{now.isoformat()}\0{seq}", now, reason, **fields)


def trouble(now: datetime, seq: int, reason: Reason) -> Notice:
    """The log itself is unsafe, so this cannot be said in it."""
    return _notice("alert", f"{reason.code}\0{seq}", now, reason, seq=seq)


def of_trouble(seen: Trouble, now: datetime, seq: int, *, is_over: bool = False) -> Notice:
    """Unlike the others, it is of what one host saw, and cannot be derived again."""
    over = Reason(code=seen.code, cause=f"This is no longer seen: {seen.cause}", remedy="Nothing needs doing.")
    kind: Kind = "recovery" if is_over else "alert"
    name = f"{seen.code}\0{seen.about}\0{now.isoformat()}"
    return _notice(kind, name, now, over if is_over else seen.reason, seq=seq, system=seen.system, about=seen.about)


def overdue_mark(latest: int, step: str) -> str:
    return f"overdue-{latest}-{step}"


def overdue_step(mark: str) -> str:
    return mark.split("-", 2)[-1]


def _stop(run: Run, step: Step, after: int) -> Iterator[Notice]:
    assert step.ending is not None
    outcome, reason, digest = step.ending
    if event := next((event for event in reversed(run.events) if event.digest == digest), None):
        seq, time = event.seq, event.time
    else:  # Junk took one of its slots. The time is then that of the last event before it.
        slots = [step.address(slot) for slot in FROM_CLAIM]
        junk = (item for item in run.rejections if item.address and item.address._replace(mark="") in slots)
        seq = next((item.seq for item in junk), run.events[-1].seq)
        time = next((event.time for event in reversed(run.events) if event.seq < seq), run.request.time)
    if seq > after:
        name = f"{run.id}\0{step.name}\0{digest or seq}"
        yield _notice(_STOPS[outcome], name, time, reason or _HALTED, seq=seq, outcome=outcome, **_place(run, step))


def _stops_at_end(run: Run, after: int) -> Iterator[Notice]:
    """Stops that no event of their step decided: a cancel between steps, or a person's work left unconfirmed."""
    assert run.statement is not None
    last = run.receipt or run.events[-1]
    seq = last.seq if run.receipt else max(last.seq, run.rejections[-1].seq)  # Junk holds the receipt's slot.
    if seq <= after:
        return
    steps = run.steps.values()
    stops: list[tuple[Kind, Step, Reason]] = [
        ("reconciliation", step, UNCONFIRMED) for step in steps if step.ending and step.ending.reason == UNCONFIRMED
    ]
    if run.statement.predicate.outcome == Outcome.HALTED and not any(step.outcome in _STOPS for step in steps):
        first = next(step for step in steps if step.outcome == StepOutcome.NOT_STARTED)
        stops.append(("halt", first, run.stopping or _HALTED))
    for kind, step, reason in stops:
        name = f"{run.id}\0{step.name}\0{run.statement.predicate.events[-1]}"
        yield _notice(kind, name, last.time, reason, seq=seq, outcome=step.outcome, **_place(run, step))


def _about(kind: Kind, run: Run, step: Step | None, event: Event[Any], reason: Reason, **fields: Any) -> Notice:
    return _notice(kind, event.digest, event.time, reason, seq=event.seq, **_place(run, step), **fields)


def _place(run: Run, step: Step | None) -> dict[str, Any]:
    return {
        "run_id": run.id,
        "process": run.plan.parent.name,
        "step": step.name if step else None,
        "system": step.interface.system if step else None,
        "admission_id": step.planned.admission_id if step else None,
    }


def _notice(kind: Kind, name: str, time: datetime, reason: Reason, **fields: Any) -> Notice:
    data = NoticeData(kind=kind, code=reason.code, cause=reason.cause, remedy=reason.remedy, **fields)
    return Notice(
        id=sha256(f"notice\0{kind}\0{name}".encode())[:32],
        type=notice_type(kind),
        subject=notice_subject(kind, data.system),
        time=time,
        data=data,
    )
