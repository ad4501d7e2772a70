"""The confirmed facts that go back to the submitter."""

from typing import TypeAlias

import orjson

from handfast.contracts.refusal import Refusal
from handfast.events.log.bodies import Box, Sealed, tags
from handfast.events.log.slots import Slot
from handfast.events.run.sealing import Opened, Secret, unreadable
from handfast.events.run.state import Run
from handfast.events.run.steps import Step

# By `step.fact`. A list step's has one for each item. None where no check confirmed it.
Outputs: TypeAlias = dict[str, str | list[str | None] | None]


def are_due(run: Run) -> bool:
    if not run.plan.graph.outputs or run.statement is None or run.address(Slot.OUTPUTS) in run.taken:
        return False
    return bool(_confirmed(run))


def box_outputs(run: Run, secret: Secret) -> Box:
    values = {name: secret.for_step(name.partition(".")[0]).open(sealed) for name, sealed in _confirmed(run).items()}
    return secret.for_outputs().box(orjson.dumps(values))


def open_outputs(run: Run, key: Secret | None) -> Outputs:
    """Each is held to its tag in the log, so the admission service cannot hand back another value."""
    texts = {}
    if run.delivery and run.delivery.body.withheld:
        raise Refusal.of(run.delivery.body.withheld)
    if confirmed := _confirmed(run):
        try:
            if key is None or run.delivery is None or run.delivery.body.outputs is None:
                raise unreadable()
            boxed = orjson.loads(key.unbox(run.delivery.body.outputs))
            values = {name: Opened(**value) for name, value in boxed.items()}
            if {name: value.tag for name, value in values.items()} != tags(confirmed):
                raise unreadable()
        except (AttributeError, TypeError, ValueError):
            raise unreadable() from None
        texts = {name: value.text for name, value in values.items()}
    outputs: Outputs = {}
    for output in run.plan.graph.outputs:
        found = [texts.get(name) for name, step in _places(run, output) if step.position]
        outputs[output] = found if output.partition(".")[0] in run.plan.graph.for_each else texts.get(output)
    return outputs


def _confirmed(run: Run) -> dict[str, Sealed]:
    places = (place for output in run.plan.graph.outputs for place in _places(run, output))
    return {name: sealed for name, step in places if (sealed := step.facts.get(name.partition(".")[2]))}


def _places(run: Run, output: str) -> list[tuple[str, Step]]:
    child, _, fact = output.partition(".")
    return [(f"{step.name}.{fact}", step) for step in run.steps_of(child)]
