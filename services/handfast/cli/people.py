"""`approve`, `decline`, `cancel` and `reconcile`."""

from typing import TYPE_CHECKING, Annotated

import typer

from handfast.cli import views
from handfast.cli.common import DEPLOY, ConfigOption, Exit, RunArgument, StepArgument, command, complain, say
from handfast.contracts.refusal import Refusal

if TYPE_CHECKING:
    from handfast.events.bodies import Finding

commands = typer.Typer()

NoteOption = Annotated[str | None, typer.Option(metavar="TEXT", help="Kept, encrypted, with your decision.")]


@command(commands)
async def approve(
    run_id: RunArgument, step: StepArgument, note: NoteOption = None, config: ConfigOption = DEPLOY
) -> None:
    """Approve a save that is waiting."""
    from handfast import api

    async with api.connect(config) as session:
        await api.approve(session, run_id, step, note=note)
    say(f"Approved {step}. If no service is running, go on with: handfast resume {run_id}")


@command(commands)
async def decline(
    run_id: RunArgument, step: StepArgument, note: NoteOption = None, config: ConfigOption = DEPLOY
) -> None:
    """Decline a save that is waiting, which stops its run."""
    from handfast import api

    async with api.connect(config) as session:
        say(*views.run_lines(await api.decline(session, run_id, step, note=note)))


@command(commands)
async def cancel(run_id: RunArgument, note: NoteOption = None, config: ConfigOption = DEPLOY) -> None:
    """Start nothing more in a run. A save in flight is still checked."""
    from handfast import api

    async with api.connect(config) as session:
        say(*views.run_lines(await api.cancel(session, run_id, note=note)))


@command(commands)
async def reconcile(
    run_id: RunArgument,
    step: StepArgument,
    saved: Annotated[bool, typer.Option("--saved", help="The record is right. The verifier must agree.")] = False,
    not_saved: Annotated[bool, typer.Option("--not-saved", help="Nothing was saved, nor will be.")] = False,
    handled_outside: Annotated[bool, typer.Option("--handled-outside", help="Close the run as dealt with.")] = False,
    executor_stopped: Annotated[bool, typer.Option("--executor-stopped", help="A lost executor is gone.")] = False,
    note: NoteOption = None,
    config: ConfigOption = DEPLOY,
) -> Exit:
    """Settle a save that is in doubt, once you have looked at the record."""
    from handfast import api

    answers: dict[Finding, bool] = {
        "saved": saved,
        "not_saved": not_saved,
        "handled_outside": handled_outside,
    }
    findings = [finding for finding, given in answers.items() if given]
    if len(findings) != 1:
        raise Refusal("usage", "Say what you found.", "Give one of --saved, --not-saved and --handled-outside.")
    async with api.connect(config) as session:
        try:
            await api.reconcile(session, run_id, step, findings[0], note=note, executor_stopped=executor_stopped)
        except Refusal as refusal:
            if refusal.code != "reconcile.not_confirmed":
                raise
            complain(refusal)
            return Exit.NOT_VERIFIED
    say(f"Settled {step}." + ("" if handled_outside else f" Carry the run on with: handfast resume {run_id}"))
    return Exit.OK
