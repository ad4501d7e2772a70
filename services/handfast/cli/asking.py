"""Putting a waiting save to the person at the terminal."""

import asyncio
import sys
from pathlib import Path

import typer

from handfast.cli import views
from handfast.cli.common import say
from handfast.cli.lazy import api
from handfast.contracts.refusal import Refusal

_QUESTIONS = {None: "Save it?", "actuate": "Have you done it?", "authenticate": "Have you signed in?"}
_OVERTAKEN = ("approval.answered", "approval.expired", "approval.not_asked", "run.changed")


def at_a_terminal() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


async def ask(session: "api.Session", status: "api.RunStatus", person: Path | None, heading: str = "") -> bool:
    """Ask about each of a run's waiting saves. False if there is none, or one is left for later."""
    waiting = [step for step in status.steps if step.needs_approval]
    try:
        for step in waiting:
            shown = await api.evidence(session, status.run_id, step.name, person=person)
            current = await api.status(session, status.run_id)
            if not any(other.needs_approval for other in current.steps if other.name == step.name):
                continue  # It was dealt with while an earlier prompt waited.
            if not shown.may_answer:
                say(f"{heading}{step.name} needs the approval of someone other than its submitter.", err=True)
                return False
            what = f"is your task ({step.task})" if step.task else f"is about to save to {step.system}"
            say(f"{heading}{step.name} {what}:", *views.evidence_lines(shown), err=True)
            if any(given.is_file for given in shown.inputs):
                say(f"    To see its files: handfast status {status.run_id} --files DIR", err=True)
            prompt = f"{_QUESTIONS.get(step.task, 'Approve it?')} [y]es, [n]o, or Enter to decide later: "
            # The prompt stays if the run moves: a "y" on its way must not meet the next question.
            while (answer := await _typed(prompt)) not in ("y", "yes", "n", "no", ""):
                say("That is not one of the answers.", err=True)
            if answer in ("y", "yes"):
                await api.approve(session, status.run_id, step.name, revision=shown.revision, person=person)
            elif answer in ("n", "no"):
                await api.decline(session, status.run_id, step.name, revision=shown.revision, person=person)
                break
            else:
                return False
    except Refusal as refusal:
        say(refusal, err=True)
        return refusal.code in _OVERTAKEN
    return bool(waiting)


async def _typed(prompt: str) -> str:
    """A line from the terminal, without blocking the services that share this loop."""
    import termios

    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # A "y" typed ahead must not approve values not yet shown.
    typer.echo(prompt, nl=False, err=True)
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(sys.stdin, readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(sys.stdin)
    return sys.stdin.readline().strip().lower()
