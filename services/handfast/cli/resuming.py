"""`resume`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from handfast.cli import bulk, views
from handfast.cli.common import DEPLOY, ConfigOption, Exit, JsonOption, command, say
from handfast.cli.following import (
    CodeTrustOption,
    RunDirOption,
    RuntimeOption,
    TrustedCodeOption,
    ValuesOption,
    code_options,
    follow,
    typed_params,
)
from handfast.cli.lazy import api
from handfast.cli.people import PersonOption, RevisionOption
from handfast.contracts.outcomes import IN_WORDS
from handfast.contracts.refusal import Reason

commands = typer.Typer()

_MOST_NAMED = 10


@command(commands)
async def resume(
    run_id: bulk.OneRunArgument = None,
    every: Annotated[bool, typer.Option("--all", help="Every stopped run that is in no doubt.")] = False,
    stop_code: bulk.CodeOption = None,
    system: bulk.SystemOption = None,
    process: bulk.ProcessOption = None,
    batch: bulk.BatchOption = None,
    yes: bulk.YesOption = False,
    param: Annotated[list[str] | None, typer.Option(metavar="K=V", help="A corrected input. Repeatable.")] = None,
    params_file: Annotated[Path | None, typer.Option(metavar="FILE", help="Corrections, as JSON or YAML.")] = None,
    parent: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Go on with this parent's bundles and admissions.")
    ] = None,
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
    filters = {"code": stop_code, "system": system, "process": process, "batch": batch}
    for_one = {"param": param, "params_file": params_file, "admission": admission}
    bulk.check_usage("resume", run_id, every, filters, run_dir=run_dir, revision=revision, **for_one)
    params = typed_params(param, params_file)
    code = code_options(code_trust, code_runtime_environment_digest, allow_trusted_code)
    async with api.connect(config, code=code) as session:
        if run_id is None:
            chosen = await api.resumable(session, **filters)
            exit_code = await _resume_all(session, chosen, parent, yes, as_json, person, show_values)
            still_open = await api.cancellable(session, system=system, process=process, batch=batch)
            if still_open:
                say(*_open_lines(session, still_open), err=as_json)
            return exit_code
        return await follow(
            session,
            lambda heard: api.resume(
                session,
                run_id,
                parent=parent,
                admission=admission,
                params=params,
                on_progress=heard,
                revision=revision,
                person=person,
            ),
            run_dir,
            as_json,
            person,
            show_values,
        )


async def _resume_all(
    session: "api.Session",
    runs: list["api.RunStatus"],
    parent: Path | None,
    yes: bool,
    as_json: bool,
    person: Path | None,
    show_values: bool,
) -> Exit:
    listed = [f"{run.run_id}  {run.name}  {' '.join(step.code for step in run.steps if step.code)}" for run in runs]
    await bulk.confirm("resume", "Runs to resume", listed, yes=yes, as_json=as_json)
    revisions = {run.run_id: run.revision for run in runs}
    results = await api.resume_all(
        session, revisions, parent=parent, revisions=revisions, on_result=bulk.tell_refusal, person=person
    )
    if not show_values:
        results = {run_id: _without_values(result) for run_id, result in results.items()}
    bulk.show_totals(results, lambda run: IN_WORDS[run.outcome] if run.outcome else views.headline(run), as_json)
    for run in () if as_json else results.values():
        if not isinstance(run, Reason) and run.outputs:
            say(f"Run {run.run_id}:", *views.output_lines(run))
    outcomes = {"refused" if isinstance(result, Reason) else result.outcome for result in results.values()}
    return Exit.NOT_VERIFIED if outcomes - {"VERIFIED", None} else Exit.WAITING if None in outcomes else Exit.OK


def _open_lines(session: "api.Session", runs: list["api.RunStatus"]) -> Iterator[str]:
    """`--all` takes only stopped runs, so giving it again would do nothing for these."""
    from handfast.operations.session import Client

    asking = sum(run.waiting_for_person for run in runs)
    yield f"Runs still open: {len(runs)}." + f" Waiting for a person: {asking}; see `handfast inbox`." * bool(asking)
    if Client.of(session).services_to_start(["executor"]):
        yield "No `serve` is running, so they will not go on by themselves. Start `handfast serve`, or go on with:"
        yield from (f"  handfast resume {run.run_id}" for run in runs[:_MOST_NAMED])
        yield from [f"  and {len(runs) - _MOST_NAMED} more"] if runs[_MOST_NAMED:] else []
    else:
        yield "They go on by themselves, as long as the services are running."


def _without_values(result: "api.RunStatus | Reason") -> "api.RunStatus | Reason":
    return result if isinstance(result, Reason) else result.model_copy(update={"outputs": None})
