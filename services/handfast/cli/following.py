"""What `run` and `resume` share: their options, and following one run to its end."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from handfast.cli import asking, views
from handfast.cli.common import Exit, named, say, show
from handfast.cli.lazy import api
from handfast.cli.replies import show_replies

_QUIET_S = 5

RunDirOption = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Where the receipt and report go. [default: runs/RUN]")
]
ValuesOption = Annotated[bool, typer.Option("--show-values", help="Print the outputs, and a system's reply.")]
CodeTrustOption = Annotated[Path | None, typer.Option(metavar="FILE", help="Who may admit sealed code.")]
RuntimeOption = Annotated[str | None, typer.Option(metavar="DIGEST", help="Of the runtime that runs sealed code.")]
TrustedCodeOption = Annotated[bool, typer.Option("--allow-trusted-code", help="Let code run outside a sandbox.")]


class _Narrator:
    """Says what a run is waiting for, once that has taken a while."""

    def __init__(self) -> None:
        self.run_id: str | None = None
        self._waits: list[str] = []
        self._since: float | None = None
        self._told: set[tuple[str, str | None]] = set()

    def __call__(self, status: "api.RunStatus") -> None:
        self.run_id = status.run_id
        troubled = {(step.name, step.waiting_code): step for step in status.steps if step.waiting_until}
        for trouble in troubled.keys() - self._told:  # At once, since attempts leave no quiet spell.
            step = troubled[trouble]
            say(f"Run {status.run_id}: {step.name} is waiting for {step.waiting_for}{views.until(step)}.", err=True)
        self._told.update(troubled)
        others = (step for step in status.steps if step.waiting_for and not step.waiting_until)
        waits = [f"{step.name} is waiting for {step.waiting_for}." for step in others]
        if waits != self._waits:
            self._waits, self._since = waits, time.monotonic()
        elif waits and self._since and time.monotonic() - self._since > _QUIET_S:
            say(f"Run {status.run_id}: {' '.join(waits)}", err=True)
            self._since = None


async def follow(
    session: "api.Session",
    start: Callable[[_Narrator], Awaitable["api.RunStatus"]],
    run_dir: Path | None,
    as_json: bool,
    person: Path | None,
    show_values: bool,
) -> Exit:
    from handfast.services.site.files import check_writable

    check_writable(run_dir or Path("runs"))
    narrator = _Narrator()
    try:
        result = await start(narrator)
        while asking.at_a_terminal() and await asking.ask(session, result, person):
            result = await api.wait(session, result.run_id, on_progress=narrator)
    except asyncio.CancelledError:
        if narrator.run_id:
            say(f"Interrupted; nothing is lost. Go on with: handfast resume {narrator.run_id}", err=True)
        raise
    if result.archived and not result.steps:  # Its receipt is in the archive, and that is not here.
        show(as_json, result, views.run_lines(result))
        return views.exit_code(result)
    if result.outcome is not None:  # Again, so that it holds outputs only if they were asked for.
        result = await api.status(session, result.run_id, outputs=show_values, person=person)
    show(as_json, result, views.run_lines(result))
    if not as_json:
        await show_replies(session, result, person, asked=show_values)
    if result.outcome is not None:
        folder = run_dir or Path("runs") / result.run_id
        await api.status(session, result.run_id, run_dir=folder)
        if not as_json and (folder / "receipt.json").exists():
            say(f"Receipt: {folder / 'receipt.json'}")
    elif not as_json:
        say(f"Afterwards, go on with: handfast resume {result.run_id}")
    return views.exit_code(result)


def code_options(trust: Path | None, runtime: str | None, allow_trusted: bool) -> dict[str, Any]:
    path = trust and trust.absolute()
    return given(trust=path, runtime_environment_digest=runtime, allow_trusted=allow_trusted or None)


def given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _read_params(path: Path) -> dict[str, Any]:
    from handfast.contracts.values.params import load_params
    from handfast.services.site.files import read_bytes

    return load_params(read_bytes(path), str(path), is_yaml=path.suffix.lower() in (".yaml", ".yml"))


def typed_params(param: list[str] | None, params_file: Path | None) -> dict[str, Any]:
    return (_read_params(params_file) if params_file else {}) | named("--param", param, "NAME=VALUE")
