"""`qualify`, `admissions`, `compose`, `process`, `certify`, `visualize` and `seal`."""

import json
import re
import sys
from collections.abc import Iterator, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Annotated

import typer

from handfast.cli.common import DEPLOY, ConfigOption, Exit, JsonOption, command, named, pairs, say, say_json
from handfast.cli.lazy import api
from handfast.contracts.outcomes import IN_WORDS, NOT_CONFIRMED
from handfast.contracts.refusal import Refusal

commands = typer.Typer()

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}
_INJECT_WARNING = (
    "--inject writes wrong and duplicate records to the system, and leaves them there. "
    "It alters ids too, so it also writes to records that your cases do not name."
)

OutFolder = Annotated[Path, typer.Option(metavar="DIR", help="A new folder for the parent.")]
Children = Annotated[list[str] | None, typer.Option(metavar="NAME=DIR", help="A step and its bundle, in order.")]
Handoffs = Annotated[list[str] | None, typer.Option(metavar="A.x=B.y", help="A confirmed fact to pass.")]
After = Annotated[list[str] | None, typer.Option(metavar="NAME=P,Q", help="What a step waits for.")]
ValidFor = Annotated[str, typer.Option(metavar="TIME", help="Such as 12h or 7d; at most 30d.")]
ParentName = Annotated[str, typer.Option(help="The parent's name.")]
OptionalConfig = Annotated[
    Path | None,
    typer.Option("--config", metavar="FILE", help="The deployment's settings. [default: any deploy.yaml here]"),
]


@command(commands)
async def qualify(
    bundle: Annotated[Path, typer.Argument(metavar="BUNDLE", help="A capability, a Flow bundle or sealed code.")],
    cases: Annotated[Path, typer.Option(metavar="FILE", help="The cases to run.")],
    out: Annotated[Path, typer.Option(metavar="ADMISSION", help="Where the admission goes.")],
    valid_for: ValidFor = "30d",
    inject: Annotated[
        bool, typer.Option("--inject", help="Also make bad saves, to test the check. Staging only.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Agree that --inject writes wrong records.")] = False,
    update: Annotated[
        list[Path] | None, typer.Option(metavar="PROCESS", help="A process to point at the new admission.")
    ] = None,
    allow_trusted_code: Annotated[
        bool, typer.Option("--allow-trusted-code", help="Run trusted_local code, which can read the keys.")
    ] = False,
    config: ConfigOption = DEPLOY,
) -> Exit:
    """Run a capability's cases, which makes real saves, and sign its admission."""
    from handfast.operations.authoring.qualification import injection_writes

    lifetime = length_of_time("--valid-for", valid_for)
    if inject and injection_writes(bundle):
        say(f"Warning: {_INJECT_WARNING}", err=True)
        if not (yes or (sys.stdin.isatty() and typer.confirm(f"Is {config} for a staging system?", err=True))):
            raise Refusal("qualify.unconfirmed", "Nothing was written.", "On a staging system, add --yes.")
    async with api.connect(config, code={"allow_trusted": True} if allow_trusted_code else None) as session:
        result = await api.qualify(
            session, bundle, cases, out, valid_for=lifetime, inject=inject, update=update or [], on_trial=_show_trial
        )
    if result.left_behind:
        say(*left_behind_lines(result.left_behind))
    if result.admission_id is None:
        say("Not admitted:", *(f" - {reason}" for reason in result.refused_because), err=True)
        if failed := [trial for trial in result.trials if trial.failure and trial.run_id]:
            say(f"See a failed trial's values with: handfast status {failed[0].run_id} --show-values", err=True)
        return Exit.NOT_VERIFIED
    say(f"Admitted as {result.admission_id}, until {result.expires_at:%Y-%m-%d %H:%M} UTC. Wrote {out}")
    for parent in update or []:
        say(f"Updated {parent}")
    return Exit.OK


@command(commands)
async def admissions(
    paths: Annotated[
        list[Path] | None, typer.Argument(metavar="[PATH]...", help="Files or folders. [default: beside deploy.yaml]")
    ] = None,
    as_json: JsonOption = False,
    config: ConfigOption = DEPLOY,
) -> None:
    """List admissions, with their expiry, and whether they are revoked."""
    async with api.connect(config) as session:
        found = await api.admissions(session, paths or [])
    if as_json:
        say_json(json.dumps([item.model_dump(mode="json") for item in found]))
        return
    rows = [["ADMISSION", "CAPABILITY", "STATE", "EXPIRES (UTC)", "EVIDENCE", "FILE"]] + [
        [item.admission_id, item.capability, item.state, f"{item.expires_at:%Y-%m-%d %H:%M}", item.evidence, item.path]
        for item in found
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    say(*("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows))


@command(commands)
def compose(
    out: OutFolder,
    child: Children = None,
    handoff: Handoffs = None,
    after: After = None,
    allow_halt: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=OUTCOME",
            help="NAME is the successor, which may start after one that HALTED. In `process` it is the stopped child.",
        ),
    ] = None,
    name: ParentName = "composed",
) -> None:
    """Write a composition that holds copies of its children, which need no admission."""
    written = api.compose(
        out,
        named("--child", child, "NAME=DIR"),
        handoffs=handoff or [],
        after=_lists("--after", after, "NAME=P,Q"),
        allow_halt=_lists("--allow-halt", allow_halt, "NAME=OUTCOME"),
        name=name,
    )
    say(f"Wrote {out / written.name}")


@command(commands)
def process(
    out: OutFolder,
    child: Children = None,
    admission: Annotated[list[str] | None, typer.Option(metavar="NAME=FILE", help="A step's admission.")] = None,
    handoff: Handoffs = None,
    after: After = None,
    allow_halt: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=OUTCOME",
            help="NAME is the stopped child: if it HALTED, the rest may start. In `compose` it is the successor.",
        ),
    ] = None,
    inputs: Annotated[list[str] | None, typer.Option("--input", metavar="NAME", help="A declared input.")] = None,
    name: ParentName = "process",
    spec: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A version 1 process, in place of the above.")
    ] = None,
) -> None:
    """Write a process contract that points at admitted capabilities."""
    if spec is not None:
        if any([child, admission, handoff, after, allow_halt, inputs, name != "process"]):
            raise Refusal("usage", "--spec describes the whole process.", "Give only --out with it.")
        from_spec = api.process_from_spec(spec, out)
        for pointer in from_spec.missing:
            say(f"Add {out / pointer} before a run: it was not beside the spec.", err=True)
        say(f"Wrote {out / from_spec.path.name}")
        return
    written = api.process(
        out,
        named("--child", child, "NAME=DIR"),
        named("--admission", admission, "NAME=FILE"),
        handoffs=handoff or [],
        after=_lists("--after", after, "NAME=P,Q"),
        allow_halt=_lists("--allow-halt", allow_halt, "NAME=OUTCOME"),
        inputs=inputs or [],
        name=name,
    )
    say(f"Wrote {out / written.name}")


@command(commands)
def certify(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A process, a composition or a bundle.")],
    policy: Annotated[
        str, typer.Option(metavar="NAME|FILE", help="permissive, standard, regulated, clinical-write, or a file.")
    ] = "standard",
    qualification_trust: Annotated[
        Path | None, typer.Option(metavar="FILE", help="OpenAdapt's trust map, in place of the deployment's signers.")
    ] = None,
    as_json: JsonOption = False,
    config: OptionalConfig = None,
) -> Exit:
    """Check read ranks, identity checks, handoffs and admissions against a policy. It saves nothing."""
    result = api.certify(folder, policy, config=config or _config_here(), qualification_trust=qualification_trust)
    if as_json:
        say_json(json.dumps(result.model_dump(mode="json")))
    else:
        verdict = "is certified" if result.certified else "is not certified"
        findings = [
            *(f"Step {name}: {'; '.join(said)}." for name, said in result.traits.items()),
            *(f"Problem: {item}" for item in result.problems),
            *(f"Warning: {item}" for item in result.warnings),
        ]
        say(*findings, f"The {result.kind} {result.name} {verdict} under {result.policy}.")
    return Exit.OK if result.certified else Exit.REFUSED


@command(commands)
async def visualize(
    subject: Annotated[Path, typer.Argument(metavar="DIR|RUN", help="A parent, a bundle, or a run's id.")],
    out: Annotated[Path | None, typer.Option("-o", "--out", metavar="FILE", help="[default: standard output]")] = None,
    format: Annotated[
        str | None, typer.Option(metavar="html|mermaid|json", help="[default: as --out is named, or html]")
    ] = None,
    config: OptionalConfig = None,
) -> None:
    """Draw a parent's steps and handoffs, or what happened to them in a run."""
    from handfast.events.log.slots import RUN_ID
    from handfast.events.run.prefixes import PREFIX
    from handfast.services.site.files import write_bytes

    format = format or _format_named_by(out)
    may_be_prefix = PREFIX.fullmatch(str(subject)) and (config or _config_here())
    if (RUN_ID.fullmatch(str(subject)) or may_be_prefix) and not subject.exists():
        async with api.connect(config or DEPLOY) as session:
            text = await api.visualize_run(session, str(subject), format)
    else:
        text = api.visualize(subject, format, config=config or _config_here())
    if out is None:
        typer.echo(text.encode(), nl=False)
    else:
        write_bytes(out, text.encode())
        say(f"Wrote {out}")


@command(commands)
def seal(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="The Python code, with its code.yaml.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where source.zip and manifest.json go.")],
) -> None:
    """Seal a folder of Python into a reproducible archive and its manifest."""
    sealed = api.seal(folder, out)
    count = f"{len(sealed.files)} file" + "s" * (len(sealed.files) != 1)
    say(f"Sealed {count} as {sealed.manifest_digest}", f"Wrote {sealed.archive} and {sealed.manifest}")


def length_of_time(option: str, given: str) -> timedelta:
    if not (time := re.fullmatch(r"([0-9]{1,7})([smhd])", given)):
        raise Refusal("usage", f"{option} is not a length of time.", "Write it like 90s, 12h or 7d.")
    return timedelta(**{_UNITS[time[2]]: int(time[1])})


def left_behind_lines(left: Sequence["api.LeftBehind"]) -> Iterator[str]:
    if left:
        yield "Left behind in the system:"
    for each in left:
        values = ", ".join(f"{name}={text}" for name, text in each.values.items())
        yield f" - {each.case}{f', injected {each.injected}' if each.injected else ''}: {values}. {each.note}"


def _format_named_by(out: Path | None) -> str:
    suffix = out.suffix.lower() if out else ""
    if suffix in (".png", ".svg", ".pdf", ".jpg", ".jpeg"):
        raise Refusal("usage", f"A picture cannot be written as {suffix}.", "Name it .html, .mmd or .json.")
    return {".mmd": "mermaid", ".mermaid": "mermaid", ".json": "json"}.get(suffix, "html")


def _config_here() -> Path | None:
    """These commands need no config, so one that was not asked for must not stop them."""
    from handfast.services.site.config import Config

    try:
        return Config.load(DEPLOY).path
    except Refusal:
        return None


def _lists(option: str, given: list[str] | None, form: str) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for name, items in pairs(option, given, form):
        found.setdefault(name, []).extend(item.strip() for item in items.split(",") if item.strip())
    return found


def _show_trial(trial: "api.TrialResult") -> None:
    which = f"injected {trial.injected}" if trial.injected else f"trial {trial.trial}"
    result = "which fails" if trial.failure else "as expected"
    ended = IN_WORDS[trial.outcome] if trial.run_id else "Stopped" if trial.code else "Finished"  # Code has no run.
    if trial.found:
        ended = "Found"
    elif trial.outcome == "RECONCILIATION_REQUIRED":  # Nobody has to check a trial's record.
        ended = NOT_CONFIRMED
    say(f"{trial.case}, {which}: {ended}, {result}" + (f" [{trial.code}]" if trial.code else ""))
