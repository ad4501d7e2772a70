"""`run`, `resume` and `status`."""

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from handfast.cli import views
from handfast.cli.common import (
    DEPLOY,
    ConfigOption,
    Exit,
    JsonOption,
    RunArgument,
    command,
    named,
    say,
    say_json,
)
from handfast.contracts.policy import ApprovalMode
from handfast.contracts.refusal import Refusal

if TYPE_CHECKING:
    from handfast.api import RunStatus, Session

commands = typer.Typer()

_QUIET_S = 5

RunDirOption = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Where the receipt and report go. [default: runs/RUN]")
]


@command(commands)
async def run(
    parent: Annotated[Path, typer.Argument(metavar="DIR", help="The parent's folder.")],
    param: Annotated[list[str] | None, typer.Option(metavar="K=V", help="A parameter. Repeatable.")] = None,
    params_file: Annotated[Path | None, typer.Option(metavar="FILE", help="Parameters, as JSON or YAML.")] = None,
    key: Annotated[str | None, typer.Option(metavar="K", help="The same key joins the same run.")] = None,
    run_dir: RunDirOption = None,
    approval_mode: Annotated[ApprovalMode | None, typer.Option(help="When a person is asked.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check everything; send and log nothing.")] = False,
    as_json: JsonOption = False,
    config: ConfigOption = DEPLOY,
) -> Exit:
    """Run a parent, and write its receipt."""
    from handfast import api

    params = (read_params(params_file) if params_file else {}) | named("--param", param, "NAME=VALUE")
    async with api.connect(config) as session:
        if not dry_run:
            return await _follow(
                session,
                lambda heard: api.run(session, parent, params, key=key, approval_mode=approval_mode, on_progress=heard),
                run_dir,
                as_json,
            )
        plan = await api.dry_run(session, parent, params, approval_mode=approval_mode)
    if as_json:
        say_json(plan.model_dump_json())
    else:
        say(f"{plan.name} would run {', then '.join(plan.steps)}. Nothing was sent or logged.")
        say(f"Policy {plan.terms.policy}; approvals {plan.terms.approval_mode}; parent digest {plan.parent_digest}.")
    return Exit.OK


@command(commands)
async def resume(
    run_id: RunArgument,
    parent: Annotated[Path | None, typer.Option(metavar="DIR", help="Take renewed admissions from here.")] = None,
    run_dir: RunDirOption = None,
    as_json: JsonOption = False,
    config: ConfigOption = DEPLOY,
) -> Exit:
    """Go on with an open run, or carry a stopped one on without repeating its saves."""
    from handfast import api

    async with api.connect(config) as session:
        return await _follow(
            session,
            lambda heard: api.resume(session, run_id, parent=parent, on_progress=heard),
            run_dir,
            as_json,
        )


@command(commands)
async def status(
    run_id: Annotated[str | None, typer.Argument(metavar="[RUN]", help="One run; else all.")] = None,
    show_values: Annotated[bool, typer.Option("--show-values", help="Decrypt with your person key.")] = False,
    run_dir: Annotated[Path | None, typer.Option(metavar="DIR", help="Write the run's receipt here.")] = None,
    as_json: JsonOption = False,
    config: ConfigOption = DEPLOY,
) -> None:
    """Show one run, or all."""
    from handfast import api

    if (show_values or run_dir) and (run_id is None or (show_values and as_json)):
        raise Refusal("usage", "--show-values and --run-dir are for one run, and values are not JSON.", "Name the run.")
    async with api.connect(config) as session:
        if run_id is None:
            _list(await api.statuses(session), as_json)
            return
        found = await api.status(session, run_id, run_dir=run_dir)
        _show(found, as_json)
        for step in found.steps if show_values else ():
            say(
                f"  Values of {step.name}:",
                *views.evidence_lines(await api.evidence(session, run_id, step.name)),
            )


def read_params(path: Path) -> dict[str, Any]:
    from handfast.contracts.documents import load_json, load_yaml
    from handfast.contracts.records import Number
    from handfast.services.runtime.files import read_bytes

    data = read_bytes(path)
    if path.suffix.lower() in (".yaml", ".yml"):
        params = load_yaml(data, str(path))[0]
    else:
        params = load_json(data, str(path), parse_int=Number, parse_float=Number)
    if not isinstance(params, dict):
        raise Refusal("file.invalid", f"{path} does not map names to values.", 'Write it like {"mrn": "00123"}.')
    return params


class _Narrator:
    """Says what a run is waiting for, once that has taken a while."""

    def __init__(self) -> None:
        self.run_id: str | None = None
        self._waits: list[str] = []
        self._since: float | None = None

    def __call__(self, status: "RunStatus") -> None:
        self.run_id = status.run_id
        waits = [f"{step.name} is waiting for {step.waiting_for}." for step in status.steps if step.waiting_for]
        if waits != self._waits:
            self._waits, self._since = waits, time.monotonic()
        elif waits and self._since and time.monotonic() - self._since > _QUIET_S:
            say(f"Run {status.run_id}: {' '.join(waits)}", err=True)
            self._since = None


async def _follow(
    session: "Session",
    start: Callable[[_Narrator], Awaitable["RunStatus"]],
    run_dir: Path | None,
    as_json: bool,
) -> Exit:
    from handfast import api
    from handfast.services.runtime.files import check_writable

    check_writable(run_dir or Path("runs"))
    narrator = _Narrator()
    try:
        result = await start(narrator)
        while sys.stdin.isatty() and sys.stderr.isatty() and await _ask_inline(session, result):
            result = await api.wait(session, result.run_id, on_progress=narrator)
    except asyncio.CancelledError:
        if narrator.run_id:
            say(f"Interrupted; nothing is lost. Go on with: handfast resume {narrator.run_id}", err=True)
        raise
    _show(result, as_json)
    if result.outcome is not None:
        folder = run_dir or Path("runs") / result.run_id
        await api.status(session, result.run_id, run_dir=folder)
        if not as_json and (folder / "receipt.json").exists():
            say(f"Receipt: {folder / 'receipt.json'}")
    elif not as_json:
        say(f"Afterwards, go on with: handfast resume {result.run_id}")
    return views.exit_code(result)


async def _ask_inline(session: "Session", status: "RunStatus") -> bool:
    """Put the waiting save to the person at the terminal. False if it is left for later."""
    from handfast import api

    step = next((step for step in status.steps if step.needs_approval), None)
    if step is None:
        return False
    try:
        form = views.evidence_lines(await api.evidence(session, status.run_id, step.name))
        say(f"{step.name} is about to save to {step.system}:", *form, err=True)
        answer = await _typed("Save it? [y]es, [n]o, or Enter to decide later: ")
        if answer not in ("y", "yes", "n", "no"):
            return False
        await (api.approve if answer.startswith("y") else api.decline)(session, status.run_id, step.name)
    except Refusal as refusal:
        say(refusal, err=True)
        return refusal.code in ("approval.answered", "approval.expired", "approval.not_asked")
    return True


async def _typed(prompt: str) -> str:
    """A line from the terminal, without blocking the services that share this loop."""
    typer.echo(prompt, nl=False, err=True)
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(sys.stdin, readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(sys.stdin)
    return sys.stdin.readline().strip().lower()


def _show(status: "RunStatus", as_json: bool) -> None:
    if as_json:
        say_json(status.model_dump_json())
    else:
        say(*views.run_lines(status))


def _list(statuses: list["RunStatus"], as_json: bool) -> None:
    if as_json:
        say_json(f"[{','.join(status.model_dump_json() for status in statuses)}]")
        return
    for status in statuses:
        name = status.name if status.kind == "process" else f"{status.name} ({status.kind})"
        settled = ", since settled" if any(step.resolution for step in status.steps) else ""
        say(f"{status.run_id}  {status.started_at:%Y-%m-%d %H:%M:%S}Z  {name}: {views.headline(status)}{settled}")
    if not statuses:
        say("There are no runs yet.")
