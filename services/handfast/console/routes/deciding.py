"""A person's decisions about one run, and approving several."""

from collections.abc import Awaitable
from typing import Annotated, Any, Literal, NamedTuple
from urllib.parse import quote

from fastapi import APIRouter, Depends, Form, Request, Response
from fastapi.responses import RedirectResponse

from handfast.console import words
from handfast.console.pages.cards import PAGE_ROWS
from handfast.console.pages.correcting import corrections
from handfast.console.signin import Notice, Visit
from handfast.console.web import AContext, AVisit, Decision, Text, refused
from handfast.contracts.process.labels import step_label
from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role
from handfast.events.log.bodies import Finding
from handfast.events.views import attention
from handfast.events.views.wording import FINDINGS
from handfast.operations.people import decisions
from handfast.operations.runs.inputs import check_filled
from handfast.operations.session import find_step

# After these the same form is shown again. After any other refusal it may be gone, so the notice holds the note.
_STILL_ASKED = (
    "nats.unavailable",
    "note.too_long",
    "reconcile.executor_unaccounted",
    "reconcile.no_baseline",
    "reconcile.changes_differ",
    "reconcile.possible_duplicate",
    "reconcile.no_verifier",
    "reconcile.not_absent",
    "reconcile.not_confirmed",
)


routes = APIRouter(route_class=Decision)


class Filled(NamedTuple):
    """What every form of a decision carries."""

    note: str
    revision: str | None  # Of the run, as the form's page showed it.


async def _filled(note: Text = "", revision: Annotated[str | None, Form()] = None) -> Filled:
    return Filled(note, revision)


AForm = Annotated[Filled, Depends(_filled)]


@routes.post("/approve")
async def approve_several(
    context: AContext,
    visit: AVisit,
    chosen: Annotated[list[str], Form(max_length=PAGE_ROWS)] = [],  # noqa: B006
) -> Response:
    approved = 0
    for choice in chosen:
        run_id, step, question, revision = [*choice.split(" "), "", "", ""][:4]
        try:
            await decisions.approve(
                context.client, run_id, step, question=question, revision=revision or None, person=visit.key
            )
            approved += 1
        except Refusal as refusal:
            visit.notices.append(refused(refusal))
    if approved or not chosen:
        said = f"You approved {approved} save{'s' * (approved != 1)}." if chosen else "Tick the saves to approve first."
        visit.notices.insert(0, Notice(said, refused=not chosen))
    return RedirectResponse("/", 303)


@routes.post("/runs/{run_id}/steps/{step}/answer")
async def answer(
    context: AContext,
    visit: AVisit,
    run_id: str,
    step: str,
    answer: Annotated[Literal["approve", "decline"], Form()],
    question: Text,
    form: AForm,
) -> Response:
    decide = decisions.approve if answer == "approve" else decisions.decline
    run, _ = await find_step(context.node, run_id, step)
    decision = decide(context.client, run_id, step, question=question, **form._asdict(), person=visit.key)
    return await _decided(visit, run_id, decision, f"You {answer}d {step_label(run.plan, step)}.", step, form.note)


@routes.post("/runs/{run_id}/steps/{step}/reconcile")
async def reconcile(
    context: AContext,
    visit: AVisit,
    run_id: str,
    step: str,
    finding: Annotated[Finding, Form()],
    form: AForm,
    executor_stopped: Annotated[bool, Form()] = False,
    accept_other_changes: Annotated[bool, Form()] = False,
    not_duplicates: Annotated[list[str], Form()] = [],  # noqa: B006
) -> Response:
    accepts = accept_other_changes and finding == "saved"  # The boxes stay ticked when another answer is chosen.
    decision = decisions.reconcile(
        context.client,
        run_id,
        step,
        finding,
        executor_stopped=executor_stopped,
        accept_other_changes=accepts,
        not_duplicates=not_duplicates if accepts else (),
        **form._asdict(),
        person=visit.key,
    )
    return await _decided(visit, run_id, decision, f"You {FINDINGS[finding]}.", step, form.note)


@routes.post("/runs/{run_id}/cancel")
async def cancel(context: AContext, visit: AVisit, run_id: str, form: AForm) -> Response:
    decision = decisions.cancel(context.client, run_id, **form._asdict(), person=visit.key)
    return await _decided(visit, run_id, decision, "You cancelled the run. Nothing more starts.", "", form.note)


@routes.post("/runs/{run_id}/resume")
async def resume(context: AContext, visit: AVisit, run_id: str, form: AForm) -> Response:
    try:
        run_id = await decisions.carry_on(context.client, run_id, form.revision, visit.key)
        visit.notices.append(Notice("The work goes on here. Steps that were done are not repeated."))
    except Refusal as refusal:
        visit.notices.append(refused(refusal))
    return RedirectResponse(f"/runs/{quote(run_id, '')}", 303)


@routes.post("/runs/{run_id}/steps/{step}/correct")
async def correct(request: Request, context: AContext, visit: AVisit, run_id: str, step: str, form: AForm) -> Response:
    typed = {name: text for name, text in (await request.form()).items() if isinstance(text, str)}
    run, found = await find_step(context.node, run_id, step)
    visit.drafts.clear()
    try:
        params = corrections(run, await visit.person.secret(Role.PERSON, run), found, typed)
        if not params:
            raise Refusal("usage", "You changed nothing, so nothing was done.", "")
        check_filled(context.client, run.plan, params)
        await decisions.carry_on(context.client, run_id, form.revision, visit.key, params)
        visit.notices.append(Notice("Corrected. The work goes on, and steps that were done are not repeated."))
    except Refusal as refusal:
        visit.drafts.update({(run_id, f"{step} {name}"): text for name, text in typed.items()})
        notice = refused(refusal)
        visit.notices.append(notice._replace(text=words.with_labels(run.plan, notice.text)))
        if found.position and found is not attention.stopped_at(run):
            return RedirectResponse(f"/runs/{run.id}/steps/{found.name}", 303)
    return RedirectResponse(f"/runs/{run.id}", 303)


async def _decided(visit: Visit, run_id: str, decision: Awaitable[Any], said: str, step: str, note: str) -> Response:
    visit.drafts.clear()
    try:
        await decision
        visit.notices.append(Notice(said))
    except Refusal as refusal:
        if refusal.code in _STILL_ASKED:
            visit.drafts[run_id, step], note = note, ""
        visit.notices.append(refused(refusal)._replace(unsent_note=note))
    return RedirectResponse(f"/runs/{quote(run_id, '')}", 303)
