"""`topology`, `streams`, `doctor` and `keys`."""

import json
import shlex
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from handfast.cli.common import (
    DEPLOY,
    ConfigOption,
    Exit,
    JsonOption,
    command,
    day_option,
    progress_bar,
    say,
    say_json,
    show,
)
from handfast.cli.lazy import api
from handfast.cli.people import PersonOption

commands = typer.Typer()
keys = typer.Typer(help="Make, trust, rotate and retire keys, and share runs.", no_args_is_help=True)
commands.add_typer(keys, name="keys")

RoleArgument = Annotated[
    str,
    typer.Argument(
        metavar="ROLE", help="admission, executor, verifier, receipt, submitter, person, operator, qualifier"
    ),
]
KeyOption = Annotated[Path, typer.Option("--out", metavar="FILE", help="Where the private key goes.")]
SystemsOption = Annotated[
    list[str] | None, typer.Option("--system", metavar="NAME", help="Serve only this system. Repeatable.")
]

_SPREAD = "Every host needs this trust.json. One that lacks it stops work when the key first signs."


@command(commands)
def topology(
    file: Annotated[Path, typer.Argument(metavar="TOPOLOGY", help="The hub, the sites and the people.")],
    out: Annotated[Path, typer.Option("--out", metavar="DIR", help="New, or written by this command before.")],
) -> None:
    """Write a folder for each host: NATS config, TLS, logins, keys, deploy.yaml and trust.json."""
    layout = api.write_hosts(file, out)
    folders: dict[Path, list[str]] = {}
    for path in layout.written:
        host, *inside = path.relative_to(out).parts
        folders.setdefault(out / host, []).append("/".join(inside))
    say(*[f"Wrote {folder}: {', '.join(names)}" for folder, names in folders.items()] or ["Nothing needed changing."])
    for key_id, what in layout.unused_keys.items():
        say(f"The topology has no place for the {what}. If it is not retired yet: handfast keys retire {key_id}")


@command(commands)
async def streams(config: ConfigOption = DEPLOY) -> None:
    """Make the streams on a new hub, or upgrade them in place, with the operator's login."""
    async with api.connect(config) as session:
        await api.create_streams(session)
    say("The streams are there, for this version. Hosts of an older one write nothing more.")


@command(commands)
async def doctor(
    parents: Annotated[
        list[Path] | None, typer.Argument(metavar="[DIR...]", help="Parents to check. By default, those in the log.")
    ] = None,
    as_json: JsonOption = False,
    config: ConfigOption = DEPLOY,
) -> Exit:
    """Check the server, streams, clock, keys, admissions and reads. Exit 1 if a check fails."""
    async with api.connect(config) as session:
        checks = await api.diagnose(session, parents or ())
    healthy = not any(check.status == "failed" for check in checks)
    if as_json:
        found = [check.model_dump() for check in checks]
        say_json(json.dumps({"schema_version": "handfast.doctor/v1", "healthy": healthy, "checks": found}))
    else:
        for check in checks:
            say(f"{check.status:8} {check.name}: {check.detail}", *([f"{'':8} {check.remedy}"] if check.remedy else []))
    return Exit.OK if healthy else Exit.NOT_VERIFIED


@command(keys)
def new(
    role: RoleArgument,
    holder: Annotated[str, typer.Option("--holder", metavar="NAME", help="Whose key it is.")],
    out: KeyOption,
    systems: SystemsOption = None,
) -> None:
    """Make a private key, and print its public half. It needs no deploy.yaml."""
    say_json(api.new_key(role, holder, out, systems=systems or None).model_dump_json(indent=2))


@command(keys)
async def add(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A public half, as `keys new` printed it.")],
    config: ConfigOption = DEPLOY,
) -> None:
    """Add a public half to trust.json."""
    async with api.connect(config) as session:
        half = api.add_key(session, file)
    systems = "every system" if half.systems is None else ", ".join(half.systems) or "no system"
    say(f"Trusted {half.id} as the {half.role} key of {half.holder}, for {systems}.", _SPREAD)


@command(keys, "add-person")
async def add_person(
    name: Annotated[str, typer.Argument(metavar="NAME")],
    out: KeyOption,
    systems: SystemsOption = None,
    config: ConfigOption = DEPLOY,
) -> None:
    """Make a person's key and trust it. It opens the runs that are submitted from now on."""
    async with api.connect(config) as session:
        half = api.add_person(session, name, out, systems=systems or None)
    say(f"Wrote {out}, and trusted it as {half.id}. Name it as `keys: {{person: FILE}}` in their deploy.yaml.", _SPREAD)
    say(f"For the work that is already under way: handfast keys share {shlex.quote(name)}")


@command(keys)
async def share(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A person in trust.json.")],
    since: Annotated[
        datetime | None, day_option("Also the closed work that began on this day or later, by this machine's clock.")
    ] = None,
    person: PersonOption = None,
    as_json: JsonOption = False,
    config: ConfigOption = DEPLOY,
) -> Exit:
    """Let a colleague see the runs that are open or need someone. Exit 1 if some are left out."""
    async with api.connect(config) as session:
        with progress_bar("Sharing") as on_progress:
            done = await api.share(session, name, since=since and since.date(), on_progress=on_progress, person=person)
    show(as_json, done, _sharing_lines(name, done))
    return Exit.NOT_VERIFIED if done.left_out else Exit.OK


def _sharing_lines(name: str, done: "api.Sharing") -> Iterator[str]:
    yield f"Runs shared with {name}: {len(done.runs)}. Theirs already: {done.already_held}."
    if done.batches:
        yield f"Worklist files shared: {len(done.batches)}."
    for reason in dict.fromkeys(done.left_out.values()):
        ids = [work for work, why in done.left_out.items() if why == reason]
        yield f"Left out: {len(ids)}. {reason}"
        yield f"  {' '.join(ids[:3])}{' ...' if ids[3:] else ''}"


@command(keys, "import")
async def import_(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Such as qualification-trust.json.")],
    config: ConfigOption = DEPLOY,
) -> None:
    """Add the signers of an OpenAdapt qualification trust map to trust.json."""
    async with api.connect(config) as session:
        say(*(f"Trusted {name} to sign admissions." for name in api.import_signers(session, file)), _SPREAD)


@command(keys)
async def rotate(
    role: RoleArgument,
    finish: Annotated[bool, typer.Option("--finish", help="Start using it, once every host trusts it.")] = False,
    config: ConfigOption = DEPLOY,
) -> None:
    """Make and trust the successor of this host's key, and print its public half."""
    async with api.connect(config) as session:
        if finish:
            old = api.finish_rotation(session, role)
            say(f"The new {role} key is in place. Restart what uses it, then: handfast keys retire {old}")
        else:
            say_json(api.rotate_key(session, role).model_dump_json(indent=2))
            say(f"{_SPREAD} Then, here: handfast keys rotate {role} --finish", err=True)


@command(keys)
async def announce(config: ConfigOption = DEPLOY) -> None:
    """Let this trust.json's new keys sign, where no running service has the file yet."""
    async with api.connect(config) as session:
        await api.announce_keys(session)
    say("The log has announced every key in this trust.json.", _SPREAD)


@command(keys)
async def retire(key_id: Annotated[str, typer.Argument(metavar="KEY_ID")], config: ConfigOption = DEPLOY) -> None:
    """Stop believing a key from now on, everywhere. What it has signed still verifies."""
    async with api.connect(config) as session:
        await api.retire_key(session, key_id)
    say(f"Retired {key_id}. Leave it in trust.json: its past events are verified with it.")
