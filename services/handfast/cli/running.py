"""`run` and `status`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from handfast.cli import resuming, views
from handfast.cli.common import DEPLOY, ArchiveOption, ConfigOption, Exit, JsonOption, command, named, say, show
from handfast.cli.following import (
    CodeTrustOption,
    RunDirOption,
    RuntimeOption,
    TrustedCodeOption,
    ValuesOption,
    code_options,
    follow,
    given,
    typed_params,
)
from handfast.cli.lazy import api
from handfast.cli.people import PersonOption
from handfast.cli.replies import show_replies
from handfast.contracts.policy import ApprovalMode
from handfast.contracts.refusal import Refusal

commands = typer.Typer()
commands.add_typer(resuming.commands)


def _for_rows(help: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=f"Worklists: {help}")


@command(commands)
async def run(
    parent: Annotated[Path, typer.Argument(metavar="DIR", help="The parent's folder, or a bundle's.")],
    admission: Annotated[Path | None, typer.Option(metavar="FILE", help="Run a bundle alone, under this.")] = None,
    param: Annotated[list[str] | None, typer.Option(metavar="K=V", help="A parameter. Repeatable.")] = None,
    params_file: Annotated[Path | None, typer.Option(metavar="FILE", help="Parameters, as JSON or YAML.")] = None,
    key: Annotated[str | None, typer.Option(metavar="K", help="The same key joins the same run.")] = None,
    run_dir: RunDirOption = None,
    approval_mode: Annotated[ApprovalMode | None, typer.Option(help="When a person is asked.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check everything; send and log nothing.")] = False,
    show_values: ValuesOption = False,
    code_trust: CodeTrustOption = None,
    code_runtime_environment_digest: RuntimeOption = None,
    allow_trusted_code: TrustedCodeOption = False,
    worklist: Annotated[Path | None, typer.Option(metavar="FILE", help="CSV or xlsx: one run for each row.")] = None,
    results: Annotated[Path | None, _for_rows("the outcomes. [default: NAME-results.csv]", "FILE")] = None,
    key_column: Annotated[str | None, _for_rows("names each row. [default: its content]", "HEADING")] = None,
    group_by: Annotated[str | None, _for_rows("rows that share it are one run's list.", "HEADING")] = None,
    retry_halted: Annotated[bool, _for_rows("try stopped rows again, as corrected.", None, "--retry-halted")] = False,
    skip_bad_rows: Annotated[bool, _for_rows("run the sound rows; list the rest.", None, "--skip-bad-rows")] = False,
    as_new_work: Annotated[bool, _for_rows("run rows that ran under other keys.", None, "--as-new-work")] = False,
    wait: Annotated[bool, _for_rows("stay while people approve elsewhere.", None, "--wait")] = False,
    concurrency: Annotated[int | None, _for_rows("rows at once. [default: 4]", "N")] = None,
    pause_after: Annotated[int | None, _for_rows("stops in a row. [default: 5]", "N")] = None,
    max_waiting: Annotated[int | None, _for_rows("rows awaiting approval. [default: 50]", "N")] = None,
    column: Annotated[list[str] | None, _for_rows("a parameter's column. Repeatable.", "K=HEADING")] = None,
    sheet: Annotated[str | None, _for_rows("the sheet to read.", "NAME")] = None,
    encoding: Annotated[str | None, _for_rows("such as cp1252. [default: utf-8]", "NAME")] = None,
    date_order: Annotated[Literal["dmy", "mdy"] | None, _for_rows("what 03/04/2026 means.")] = None,
    decimal_mark: Annotated[Literal["point", "comma"] | None, _for_rows("what 1,200 means.")] = None,
    timezone: Annotated[str | None, _for_rows("of times that name none.", "ZONE")] = None,
    as_typed: Annotated[list[str] | None, _for_rows("take a column as it is shown. Repeatable.", "HEADING")] = None,
    as_stored: Annotated[list[str] | None, _for_rows("take a column as it is stored. Repeatable.", "HEADING")] = None,
    hidden_rows: Annotated[Literal["include", "skip"] | None, _for_rows("whether hidden rows are run.")] = None,
    hidden_columns: Annotated[Literal["include", "skip"] | None, _for_rows("whether hidden columns count.")] = None,
    merged_cells: Annotated[Literal["all", "first"] | None, _for_rows("which cells have a merge's value.")] = None,
    archive: ArchiveOption = None,
    person: PersonOption = None,
    as_json: JsonOption = False,
    config: ConfigOption = DEPLOY,
) -> Exit:
    """Run a parent, once or for each row of a worklist, and write its receipt."""
    from handfast.operations.runs.inputs import check_filled

    params = typed_params(param, params_file)
    pace = given(concurrency=concurrency, pause_after=pause_after, max_waiting=max_waiting, wait=wait or None)
    reading = given(key_column=key_column, sheet=sheet, encoding=encoding, date_order=date_order)
    reading |= given(group_by=group_by, decimal_mark=decimal_mark, timezone=timezone)
    reading |= given(as_typed=as_typed or None, as_stored=as_stored or None)
    reading |= given(hidden_rows=hidden_rows, hidden_columns=hidden_columns, merged_cells=merged_cells)
    if worklist is None and (pace or reading or column or results or retry_halted or skip_bad_rows or as_new_work):
        raise Refusal("usage", "Some of these options are only for a worklist.", "Add --worklist, or leave them out.")
    if worklist is not None and key is not None:
        raise Refusal("usage", "Each row of a worklist has a key of its own.", "Use --key-column, not --key.")
    code = code_options(code_trust, code_runtime_environment_digest, allow_trusted_code)
    async with api.connect(config, code=code, archive=archive) as session:
        check_filled(session, parent, params, admission)
        if worklist is not None:
            from handfast.cli.worklist import run_rows

            return await run_rows(
                session,
                parent,
                worklist,
                admission=admission,
                params=params,
                reading=api.Reading(**reading, columns=named("--column", column, "NAME=HEADING")),
                pace=api.Pace(**pace),
                results=results or worklist.parent / f"{worklist.stem}-results.csv",
                run_dir=run_dir or Path("runs"),
                approval_mode=approval_mode,
                retry_halted=retry_halted,
                skip_bad_rows=skip_bad_rows,
                as_new_work=as_new_work,
                dry_run=dry_run,
                show_values=show_values,
                as_json=as_json,
                person=person,
            )
        if not dry_run:
            return await follow(
                session,
                lambda heard: api.run(
                    session,
                    parent,
                    params,
                    admission=admission,
                    key=key,
                    approval_mode=approval_mode,
                    on_progress=heard,
                ),
                run_dir,
                as_json,
                person,
                show_values,
            )
        plan = await api.dry_run(session, parent, params, admission=admission, key=key, approval_mode=approval_mode)
    show(as_json, plan, _dry_run_lines(plan))
    return Exit.OK


@command(commands)
async def status(
    run_id: Annotated[str | None, typer.Argument(metavar="[RUN]", help="One run; else all.")] = None,
    show_values: Annotated[bool, typer.Option("--show-values", help="Decrypt with your person key.")] = False,
    run_dir: Annotated[Path | None, typer.Option(metavar="DIR", help="Write the run's receipt here.")] = None,
    files: Annotated[Path | None, typer.Option(metavar="DIR", help="Write each step's files here.")] = None,
    last: Annotated[int | None, typer.Option(metavar="N", min=1, max=2**53, help="Only the latest runs.")] = None,
    services: Annotated[bool, typer.Option("--services", help="Only the live services, and any trouble.")] = False,
    archive: ArchiveOption = None,
    person: PersonOption = None,
    as_json: JsonOption = False,
    config: ConfigOption = DEPLOY,
) -> None:
    """Show one run, or all and then the live services."""
    from handfast.operations.runs.searching import has_archived

    if services and (run_id or last):
        raise Refusal("usage", "--services shows no run.", "Leave out the one or the other.")
    if (show_values or run_dir or files) and run_id is None:
        raise Refusal("usage", "These options are for one run.", "Name the run.")
    async with api.connect(config, archive=archive) as session:
        if services:
            health = await api.health(session)
            show(as_json, health, list(_health_lines(health)) or ["No service is running."])
            return
        if run_id is None:
            runs = await api.statuses(session, last=last)
            none = "Every run is archived." if not runs and await has_archived(session) else "There are no runs yet."
            show(as_json, runs, map(views.list_line, runs) if runs else [none])
            if not as_json and ((health := await api.health(session)).services or health.troubles):
                say("", *_health_lines(health))
            return
        found = await api.status(session, run_id, run_dir=run_dir, outputs=show_values, person=person)
        for step in found.steps if files else ():
            folder = Path(files or "") / step.name
            for path in await api.files(session, found.run_id, step.name, folder, person=person):
                say(f"Wrote {path}", err=True)
        show(as_json, found, views.run_lines(found))
        if not (as_json or show_values):
            await show_replies(session, found, person, asked=False)
        for step in found.steps if show_values and not as_json else ():
            if lines := list(views.evidence_lines(await api.evidence(session, found.run_id, step.name, person=person))):
                say(f"  Values of {step.name}:", *lines)


def _health_lines(health: "api.Health") -> Iterator[str]:
    if health.services is None:
        yield "NATS does not let this login hear which services are running."
    for one in health.services or ():
        name = f"{one.service} of {', '.join(one.systems)}" if one.systems else one.service
        host = f"{one.host} as {one.login}" if one.login else one.host
        state = f"Cannot work ({one.problem})" if one.problem else "Running"
        yield f"{state}: {name}, on {host}, version {one.version}"
    yield from (f"Trouble: {trouble.reason}" for trouble in health.troubles)


def _dry_run_lines(plan: "api.DryRun") -> Iterator[str]:
    running = ", then ".join(step for step in plan.steps if step not in plan.skipped) or "no step"
    yield f"{plan.name} would run {running}. Nothing was sent or logged."
    for step in plan.steps:
        if step in plan.skipped:
            yield f"  {step} would be skipped."
        if count := plan.repeated.get(step):
            yield f"  {step} would run {'once' if count == 1 else f'{count} times'}, for each item of its list."
        if step in plan.conditional:
            yield f"  {step} would be skipped unless {plan.conditional[step]}."
    if plan.outputs:
        yield f"Outputs: {', '.join(plan.outputs)}."
    yield f"Policy {plan.terms.policy}; approvals {plan.terms.approval_mode}; parent digest {plan.parent_digest}."
