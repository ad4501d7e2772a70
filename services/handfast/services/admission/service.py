import secrets
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial

from handfast.contracts.capability.scope import scope_text
from handfast.contracts.keys import derive
from handfast.contracts.refusal import Refusal
from handfast.contracts.templates.text import Bindings, references
from handfast.contracts.trust import Role
from handfast.events.log.bodies import Asked, Held, Permitted, ScopeTag
from handfast.events.run import decisions
from handfast.events.run.decisions import Ask, Hold, Permit, Wait, Withhold
from handfast.events.run.sealing import open_inputs
from handfast.events.run.state import Run, Step
from handfast.services.runtime.node import Node
from handfast.services.runtime.worker import Job, Service
from handfast.services.site.acceptance import check_accepted
from handfast.services.site.config import Settings


class AdmissionService(Service):
    role = Role.ADMISSION

    def __init__(self, node: Node, settings: Settings) -> None:
        super().__init__(node)
        self._settings = settings

    def due(self, run: Run) -> Iterator[Job | Wait]:
        ledger, now = self.node.ledger, self.node.now()
        for step in run.steps.values():
            move = decisions.for_admission(
                run, step, signers=ledger.trust.qualification, withdrawn=ledger.withdrawn, now=now
            )
            match move:
                case Wait():
                    yield move
                case Withhold(reason):
                    yield Job(f"withhold {step.name}", partial(self.node.withhold, self.role, run, step, reason))
                case Hold():
                    yield Job(f"hold {step.name}", partial(self._hold, run, step))
                case Ask():
                    yield Job(f"ask {step.name}", partial(self._let_start, run, step, move, now))
                case Permit():
                    yield Job(f"permit {step.name}", partial(self._let_start, run, step, move, now))

    async def _let_start(self, run: Run, step: Step, move: Ask | Permit, now: datetime) -> None:
        try:
            check_accepted(self._settings, run.plan, run.request.body.terms)
            secret = await self.node.secret(self.role, run)
            inputs = open_inputs(secret, run.sources(step))
            bindings = Bindings(step.interface.bind({name: value.text for name, value in inputs.items()}))
        except Refusal as refusal:
            if refusal.code == "param.mistyped":  # The submitter's own values were checked before the run.
                remedy = "An earlier step handed it over. Correct the handoff, or the parameter's type."
                refusal = Refusal(refusal.code, refusal.cause, remedy)
            await self.node.withhold(self.role, run, step, refusal.reason)
            return
        body: Asked | Permitted
        if isinstance(move, Ask):
            expires_at = now + timedelta(seconds=self._settings.approval_expires)
            body = Asked(inputs={name: value.tag for name, value in inputs.items()}, expires_at=expires_at)
        else:
            # Each value keeps its salt, and so its tag: an auditor sees that it crossed unchanged.
            step_secret = secret.for_step(step.name)
            sealed = {name: step_secret.seal(value) for name, value in inputs.items()}
            body = Permitted(inputs=sealed, scope=self._scope_tag(step, bindings))
        await self.node.record(self.role, run, step, body, at=now)

    async def _hold(self, run: Run, step: Step) -> None:
        """Narrow a step that a restore put in doubt from its whole system to its scope, if that can be known."""
        tag, names = None, set(references(step.interface.scope))
        sources = {name: source for name, source in run.sources(step).items() if name in names}
        if names & run.plan.handed(step.name).keys() <= sources.keys():
            with suppress(Refusal):
                inputs = open_inputs(await self.node.secret(self.role, run), sources)
                texts = {name: value.text for name, value in inputs.items()}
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
