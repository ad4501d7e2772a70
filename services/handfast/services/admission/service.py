from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import partial

from handfast.contracts.keys import derive
from handfast.contracts.refusal import Refusal
from handfast.contracts.templates import Bindings
from handfast.contracts.trust import Role
from handfast.events import decisions
from handfast.events.bodies import Asked, Permitted, ScopeTag
from handfast.events.decisions import Ask, Permit, Wait, Withhold
from handfast.events.sealing import open_inputs
from handfast.events.state import Run, Step
from handfast.services.runtime.config import Settings
from handfast.services.runtime.node import Node
from handfast.services.runtime.site import check_accepted
from handfast.services.runtime.worker import Job, Service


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

    def _scope_tag(self, step: Step, bindings: Bindings) -> ScopeTag | None:
        if step.interface.scope is None:
            return None
        key = self.node.signer(self.role)
        # Systems often ignore case and padding. Sharing a turn needlessly is the safe mistake.
        scope = bindings.text(step.interface.scope, lambda value: value.canonical.strip().casefold())
        return ScopeTag(key_id=key.id, tag=derive(key.secret_for("scope"), step.interface.system, scope).hex())
