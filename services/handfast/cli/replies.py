"""The system's own reason for an error. It can hold values, so it must not reach a log unasked."""

import sys
from contextlib import suppress
from pathlib import Path

from handfast.cli.common import say
from handfast.cli.lazy import api
from handfast.contracts.refusal import Refusal


async def show_replies(session: "api.Session", status: "api.RunStatus", person: Path | None, *, asked: bool) -> None:
    """To someone who asked for values or is at a terminal, and whose key opens them."""
    if not (asked or sys.stdout.isatty()):
        return
    for step in status.steps:
        if step.code and step.action:
            with suppress(Refusal):  # The remedy above says how a person with a key can see it.
                if reply := (await api.evidence(session, status.run_id, step.name, person=person)).reply:
                    say(f"  To {step.name}, the system said: {reply}")
