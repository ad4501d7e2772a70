"""Acting as one person, and who is named to get the problems."""

import logging
from dataclasses import dataclass

from handfast.contracts.keys import PrivateKey
from handfast.contracts.policy import Terms
from handfast.contracts.process.plan import Plan
from handfast.contracts.trust import Role, Trust
from handfast.events.run.ledger import Ledger
from handfast.events.run.state import Run
from handfast.services.runtime.node import Node
from handfast.services.site.config import Settings
from handfast.services.site.keyring import Keys

logger = logging.getLogger("handfast")


@dataclass(frozen=True)
class _OneKey:
    """It holds no other key, so nothing that it signs or opens can be someone else's."""

    key: PrivateKey
    site: Keys

    def trust(self) -> Trust:
        return self.site.trust()

    def signing(self, role: Role) -> PrivateKey:
        return self.key

    def opening(self, role: Role) -> list[PrivateKey]:
        return [self.key]


def as_person(node: Node, key: PrivateKey | None) -> Node:
    """The same log, with this person's key or else the deployment's. Refuses a key that is not trusted now."""
    own = node if key is None else Node(node.follower, _OneKey(key, node.keys), host=node)
    own.signer(Role.PERSON)
    return own


def name_of(person: Node) -> str:
    return person.ledger.trust.keys[person.signer(Role.PERSON).id].holder


def may_answer(person: Node, run: Run) -> bool:
    return not (run.request.body.terms.separate_approver and run.chose_inputs(name_of(person)))


def recipients(settings: Settings, ledger: Ledger, plan: Plan) -> list[str]:
    """Those in `problems_to` who hold a key that can settle every step of this plan."""
    able = {
        key.holder
        for key_id, key in ledger.trust.keys.items()
        if key.role == Role.PERSON
        and key_id not in ledger.withdrawn
        and all(key.serves(step.interface.system) for step in plan.steps.values())
    }
    return [name for name in settings.problems_to if name in able]


def with_recipients(terms: Terms, settings: Settings, ledger: Ledger, plan: Plan) -> Terms:
    """A misspelled name, or someone who has left, must not switch approvals off."""
    if terms.approval_mode != "problems_only" or terms.gated or recipients(settings, ledger, plan):
        return terms
    logger.warning("Nobody in `problems_to` holds a person key for this parent's systems, so each save asks.")
    return terms.model_copy(update={"gated": True})


def problem_goes_to(name: str, settings: Settings, ledger: Ledger, run: Run) -> bool:
    """Where nobody who could deal with it is named, it goes to everyone."""
    named = recipients(settings, ledger, run.plan)
    return not named or name in named
