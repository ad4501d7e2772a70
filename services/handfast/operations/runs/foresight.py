"""What is already known to stop a run. It permits nothing: each step is still judged as it starts."""

import logging
from collections.abc import Container, Iterable, Iterator

from handfast.contracts.policy import Terms, check_rank
from handfast.contracts.process.plan import Plan
from handfast.contracts.refusal import Refusal
from handfast.services.runtime.node import Node

logger = logging.getLogger("handfast")


def known_stops(node: Node, plan: Plan, terms: Terms, children: Iterable[str]) -> Iterator[tuple[str, Refusal]]:
    ledger = node.ledger
    for name in children:
        try:
            plan.admit(name, signers=ledger.trust.qualification, now=node.now(), withdrawn=ledger.withdrawn)
            if plan.steps[name].is_capability:
                check_rank(plan.steps[name].interface.rank, terms.policy)
        except Refusal as refusal:
            yield name, refusal


def warn_of_later_stops(node: Node, plan: Plan, terms: Terms, done: Container[str] = ()) -> None:
    """The first step needs no warning: it stops before anything is saved."""
    later = [name for name in plan.graph.order if name not in done][1:]
    for name, refusal in known_stops(node, plan, terms, later):
        logger.warning("Warning: step %s cannot run, and the steps before it will still save. %s", name, refusal)
