"""Sends a trial's action wrongly, as its plan asks. A production site refuses trials before this is reached."""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import replace
from typing import Any

from handfast.contracts.capability.definition import Capability
from handfast.contracts.qualification.injection import Injection, saves
from handfast.contracts.refusal import Refusal
from handfast.contracts.templates.text import Bindings
from handfast.contracts.trust import Role
from handfast.contracts.values.records import load_exact
from handfast.events.run.state import Run
from handfast.services.executor.sender import Report, Send
from handfast.services.runtime.node import Node


@asynccontextmanager
async def injected(
    node: Node,
    run: Run,
    injection: Injection,
    capability: Capability,
    right: Bindings,
    prepare: Callable[[Bindings], AbstractAsyncContextManager[Send]],
) -> AsyncIterator[Send]:
    other = await _bindings_of(node, run, injection, capability) if injection.fault == "misplaced" else None
    async with AsyncExitStack() as stack:
        sends = [await stack.enter_async_context(prepare(each)) for each in saves(injection, capability, right, other)]

        async def send(seconds: float) -> Report:
            """The report is of the last save, which is the wrong one."""
            deadline = time.monotonic() + seconds
            report = Report("replied", "The trial skipped the save.", model_calls=0)
            for number, each in enumerate(sends):
                report = await each(deadline - time.monotonic())
                if number and report.status == "unreachable":  # The first did leave the machine.
                    report = replace(report, status="unanswered")
            if injection.fault == "reply_lost" and report.status in ("replied", "accepted"):
                return replace(report, status="unanswered", summary="The trial dropped the reply.")
            return report

        yield send


async def _bindings_of(node: Node, run: Run, injection: Injection, capability: Capability) -> Bindings:
    """What an earlier trial of the same bundle saved with. No other run's values can be borrowed."""
    other = await node.follower.run(injection.other_run) if injection.other_run else None
    if other is not None and other.plan.parent.kind == "trial" and other.plan.steps == run.plan.steps:
        (step,) = other.steps.values()
        if step.permit is not None and step.baseline is not None:
            secret = await node.secret(Role.EXECUTOR, other, step)
            found: Any = load_exact(secret.unbox(step.baseline.body.identified))
            return Bindings(capability.bindings(secret.texts(step.permit.body.inputs), "").inputs, found)
    cause = "The run whose record this trial was to use is not an earlier trial of the same bundle."
    raise Refusal("run.unknown", cause, "Start trials with `handfast qualify`.")
