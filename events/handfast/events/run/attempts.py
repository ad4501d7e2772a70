"""One try at a step. Another follows only if it saved nothing: provably, or on its author's word."""

from dataclasses import dataclass, field

from handfast.contracts.refusal import Reason
from handfast.events.log.bodies import Acted, ActionStatus, BaselineTaken, Checked, Claimed, Pause, Permitted, Waited
from handfast.events.log.signing import Event


@dataclass(eq=False)
class Attempt:
    number: int = 1
    follows: Event[Claimed] | Event[Checked] | None = None  # The event that ended the one before it.
    in_line_since: int | None = None  # The permit that gave the step its place in its scope's line.
    permit: Event[Permitted] | None = None
    baseline: Event[BaselineTaken] | None = None
    claim: Event[Claimed] | None = None
    action: Event[Acted] | None = None
    check: Event[Checked] | None = None
    barred: Reason | None = None  # The log had already forbidden the step when its claim was stored.
    waits: list[Event[Waited]] = field(default_factory=list)

    @property
    def mark(self) -> str:
        return str(self.number) if self.number > 1 else ""

    @property
    def status(self) -> ActionStatus | None:
        return self.action.body.status if self.action else None

    @property
    def started(self) -> bool:
        return self.claim is not None and self.claim.body.nonce is not None

    @property
    def to_check(self) -> Event[Acted] | Event[Claimed] | None:
        """The event after which the verifier reads the record back."""
        return self.claim if self.claim and self.claim.body.traced else self.action

    @property
    def pause_before(self) -> Pause | None:
        return self.follows.body.pause if self.follows else None

    @property
    def outages(self) -> list[Event[Waited]]:
        """When the read after its action began to fail, and when it worked again."""
        return [wait for wait in self.waits if wait.body.after_action]
