import secrets
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from typing import TypeAlias

from handfast.contracts.capability.scope import scope_text
from handfast.contracts.keys import derive
from handfast.contracts.refusal import Reason, Refusal
from handfast.contracts.templates.text import Bindings, references
from handfast.contracts.trust import Role
from handfast.events.log.bodies import Asked, Claimed, Delivered, Held, Permitted, ScopeTag
from handfast.events.log.signing import MAX_EVENT_BYTES
from handfast.events.run import decisions, outputs, skips
from handfast.events.run.attempts import Attempt
from handfast.events.run.decisions import Ask, Decide, Hold, Permit, Skip, Wait, Withhold
from handfast.events.run.sealing import open_inputs, texts_of
from handfast.events.run.state import Run
from handfast.events.run.steps import Step
from handfast.services.runtime.node import Node
from handfast.services.runtime.worker import Job, Service
from handfast.services.site.acceptance import check_accepted
from handfast.services.site.config import Settings

_Move: TypeAlias = Ask | Permit | Skip | Decide | Withhold


def _too_large(run: Run) -> Reason:
    return Reason(
        code="outputs.too_large",
        cause="The run's outputs do not fit in one event.",
        remedy=f"Read them with `handfast status {run.id} --show-values`, and ask for smaller ones in future.",
    )


class AdmissionService(Service):
    role = Role.ADMISSION

    def __init__(self, node: Node, settings: Settings) -> None:
        super().__init__(node)
        self._settings = settings

    def due(self, run: Run) -> Iterator[Job | Wait]:
        ledger, now = self.node.ledger, self.node.now()
        if outputs.are_due(run):
            yield Job("outputs", partial(self._deliver, run))
        signers, withdrawn, scopes = ledger.trust.qualification, ledger.withdrawn, ledger.scopes
        for step in run.watched.values():
            move = decisions.for_admission(run, step, signers=signers, withdrawn=withdrawn, scopes=scopes, now=now)
            if isinstance(move, Wait):
                yield move
            elif isinstance(move, Hold):
                yield Job(f"hold {step.name}", partial(self._hold, run, step))
            elif move is not None:
                verb = type(move).__name__.lower()
                yield Job.on(verb, step, partial(self._carry_out, run, step, step.attempt, move, now))

    async def _carry_out(self, run: Run, step: Step, attempt: Attempt, move: _Move, now: datetime) -> None:
        try:
            body = await self._event_for(run, step, move, now)
        except Refusal as refusal:
            if refusal.code == "param.mistyped":  # The submitter's own values were checked before the run.
                remedy = "An earlier step handed it over. Correct the handoff, or the parameter's type."
                refusal = Refusal(refusal.code, refusal.cause, remedy)
            body = Claimed(withheld=refusal.reason)
        mark, at = "" if isinstance(body, Asked) else attempt.mark, None if isinstance(body, Claimed) else now
        await self.node.record(self.role, run, step, body, mark=mark, at=at)

    async def _event_for(self, run: Run, step: Step, move: _Move, now: datetime) -> Asked | Permitted | Claimed:
        if isinstance(move, Withhold):
            return Claimed(withheld=move.reason)
        check_accepted(self._settings, run.plan, run.request.body.terms)
        if isinstance(move, Skip):
            return Claimed(skipped={name: source.sealed.tag for name, source in skips.tested(run, step).items()})
        secret = await self.node.secret(self.role, run)
        if isinstance(move, Decide):
            values = {name: opened.value for name, opened in open_inputs(secret, skips.tested(run, step)).items()}
            if (should_run := skips.should_run(run, step, values)) is None:
                return Claimed(withheld=skips.unclear(run, step, values))
            return await self._event_for(run, step, move.if_it_runs if should_run else Skip(), now)
        inputs = open_inputs(secret, run.sources(step))
        bindings = Bindings(step.interface.bind(texts_of(inputs)))
        if isinstance(move, Ask):
            expires_at = now + timedelta(seconds=self._settings.approval_expires)
            return Asked(inputs={name: value.tag for name, value in inputs.items()}, expires_at=expires_at)
        # Each value keeps its salt, and so its tag: an auditor sees that it crossed unchanged.
        step_secret = secret.for_step(step.name)
        sealed = {name: step_secret.seal(value) for name, value in inputs.items()}
        return Permitted(inputs=sealed, scope=self._scope_tag(step, bindings))

    async def _deliver(self, run: Run) -> None:
        try:
            body = Delivered(outputs=outputs.box_outputs(run, await self.node.secret(self.role, run)))
        except Refusal as refusal:
            body = Delivered(withheld=refusal.reason)
        if len(body.outputs or "") > MAX_EVENT_BYTES - 2000:
            body = Delivered(withheld=_too_large(run))
        await self.node.record(self.role, run, None, body)

    async def _hold(self, run: Run, step: Step) -> None:
        """Narrow a step that a restore put in doubt from its whole system to its scope, if that can be known."""
        tag, names = None, set(references(step.interface.scope))
        sources = run.sources(step)
        if names & run.plan.handed(step.child).keys() <= sources.keys():
            with suppress(Refusal):
                texts = texts_of(open_inputs(await self.node.secret(self.role, run), sources))
                bound = {name: step.interface.params[name].bind(name, texts.get(name)) for name in names}
                tag = self._scope_tag(step, Bindings(bound))
        await self.node.record(self.role, run, step, Held(scope=tag), mark=secrets.token_hex(4))

    def _scope_tag(self, step: Step, bindings: Bindings) -> ScopeTag | None:
        if step.interface.scope is None:
            return None
        key = self.node.signer(self.role)
        tag = derive(key.secret_for("scope"), step.interface.system, scope_text(step.interface, bindings))
        # A loose tag cannot be compared with a plain one, so their steps take turns.
        return ScopeTag(key_id=f"{key.id}/loose" if step.interface.loose_scope else key.id, tag=tag.hex())
