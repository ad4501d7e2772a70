"""`resume`."""

import asyncio
import sys
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from handfast.cli.common import DEPLOY, ConfigOption, Exit, JsonOption, command, say, show
from handfast.cli.following import (
    CodeTrustOption,
    RunDirOption,
    RuntimeOption,
    TrustedCodeOption,
    ValuesOption,
    code_options,
    follow,
)
from handfast.cli.lazy import api
from handfast.cli.people import PersonOption, RevisionOption
from handfast.contracts.outcomes import IN_WORDS
from handfast.contracts.refusal import Reason, Refusal

commands = typer.Typer()


@command(commands)
async def resume(
    run_id: Annotated[str | None, typer.Argument(metavar="RUN", help="A run's id.")] = None,
    every: Annotated[bool, typer.Option("--all", help="Every stopped run that is in no doubt.")] = False,
    stop_code: Annotated[str | None, typer.Option("--code", metavar="CODE", help="With --all: only this stop.")] = None,
    system: Annotated[str | None, typer.Option(metavar="NAME", help="With --all: only stops on this system.")] = None,
    process: Annotated[str | None, typer.Option(metavar="NAME", help="With --all: only this process.")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="With --all: do not ask first.")] = False,
    parent: Annotated[Path | None, typer.Option(metavar="DIR", help="Go on with this parent's bundles.")] = None,
    admission: Annotated[Path | None, typer.Option(metavar="FILE", help="Another, for a bundle run alone.")] = None,
    run_dir: RunDirOption = None,
    show_values: ValuesOption = False,
    code_trust: CodeTrustOption = None,
    code_runtime_environment_digest: RuntimeOption = None,
    allow_trusted_code: TrustedCodeOption = False,
    revision: RevisionOption = None,
    person: PersonOption = None,
    as_json: JsonOption = False,
    config: ConfigOption = DEPLOY,
) -> Exit:
    """Go on with an open run, or carry a stopped one on without repeating its saves."""
    if every == (run_id is not None):
        raise Refusal("usage", "`resume` takes one run, or --all.", "Give one or the other.")
    if (parent or admission or run_dir or revision) if every else (stop_code or system or process):
        cause = "--parent, --admission, --run-dir and --revision are for one run, and the filters are for --all."
        raise Refusal("usage", cause, "Leave out those that do not apply.")
    code = code_options(code_trust, code_runtime_environment_digest, allow_trusted_code)
    async with api.connect(config, code=code) as session:
        if run_id is None:
            chosen = await api.resumable(session, code=stop_code, system=system, process=process)
            return await _resume_all(session, chosen, yes, as_json, person, show_values)
        return await follow(
            session,
            lambda heard: api.resume(
                session, run_id, parent=parent, admission=admission, on_progress=heard, revision=revision, person=person
            ),
            run_dir,
            as_json,
            person,
            show_values,
        )


async def _resume_all(
    session: "api.Session",
    runs: list["api.RunStatus"],
    yes: bool,
    as_json: bool,
    person: Path | None,
    show_values: bool,
) -> Exit:
    listed = [f"{run.run_id}  {run.name}  {' '.join(step.code for step in run.steps if step.code)}" for run in runs]
    say(*listed, f"Runs to resume: {len(runs)}.", err=as_json)
    if runs and not yes and not (sys.stdin.isatty() and await asyncio.to_thread(typer.confirm, "Go on?", err=True)):
        raise Refusal("resume.unconfirmed", "Nothing was resumed.", "Add --yes to resume these without being asked.")
    totals = Counter[str]()

    def report(run_id: str, result: "api.RunStatus | Reason") -> None:
        if isinstance(result, Reason):
            totals["Refused"] += 1
            say(f"{run_id}: {result}", err=True)
        else:
            totals[IN_WORDS[result.outcome] if result.outcome else "Waiting for a person"] += 1

    results = await api.resume_all(session, [run.run_id for run in runs], on_result=report, person=person)
    if not show_values:
        results = {run_id: _without_values(result) for run_id, result in results.items()}
    if as_json or totals:
        show(as_json, results, (f"{state}: {count}" for state, count in totals.most_common()))
    outcomes = {"refused" if isinstance(result, Reason) else result.outcome for result in results.values()}
    return Exit.NOT_VERIFIED if outcomes - {"VERIFIED", None} else Exit.WAITING if None in outcomes else Exit.OK


def _without_values(result: "api.RunStatus | Reason") -> "api.RunStatus | Reason":
    return result if isinstance(result, Reason) else result.model_copy(update={"outputs": None})
