"""`kind: command`: one program, run in a private copy of the bundle."""

import shutil
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import orjson

from handfast.contracts.capability.actions import CommandAction
from handfast.contracts.refusal import Refusal
from handfast.contracts.templates.text import STEP_KEY, Bindings
from handfast.contracts.values.records import dump_exact
from handfast.services.connectors.failures import error_can_pass
from handfast.services.connectors.programs import environment, run_program
from handfast.services.executor.sender import MAX_DETAIL_CHARACTERS, Report, Send, Sender
from handfast.services.site.bundles import Bundle


class CommandSender(Sender[CommandAction]):
    spec = CommandAction
    concurrency = 8

    @asynccontextmanager
    async def prepare(self, action: CommandAction, bindings: Bindings, bundle: Bundle) -> AsyncIterator[Send]:
        everything = {name: f"{{{name}}}" for name in (*bundle.capability.params, STEP_KEY)}
        stdin = dump_exact(bindings.json(everything if action.body is None else action.body)) + b"\n"
        name, *arguments = bindings.arguments(action.argv)
        env = environment(self.access.env)
        with private_copy(bundle) as folder:
            if (program := shutil.which(folder / name if "/" in name else name, path=env.get("PATH"))) is None:
                cause = f"The executor finds no program named {name}."
                raise Refusal("site.not_installed", cause, "Install it, or put it in the bundle and write `./name`.")
            yield partial(_run, [str(program), *arguments], stdin, folder, env)


@contextmanager
def private_copy(bundle: Bundle) -> Iterator[Path]:
    """The very bytes that were hashed. The bundle's own folder may have changed since."""
    with TemporaryDirectory(prefix="handfast-", ignore_cleanup_errors=True) as folder:
        for name, data in bundle.files.items():
            path = Path(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
            path.chmod(0o700)  # The digest does not cover modes, so they must not matter.
        yield Path(folder)


async def _run(argv: list[str], stdin: bytes, folder: Path, env: dict[str, str], seconds: float) -> Report:
    try:
        finished = await run_program(argv, seconds=seconds, cwd=folder, env=env, stdin=stdin)
    except OSError as error:
        return not_started(error)
    detail = finished.stderr.decode(errors="replace")[-MAX_DETAIL_CHARACTERS:]
    if finished.exit_code is None:
        return Report("unanswered", "The program ran out of time, and its process group was killed.", detail)
    summary = f"The program exited with status {finished.exit_code}."
    return Report("failed" if finished.exit_code else "replied", summary, detail, _model_calls(finished.stdout))


def not_started(error: OSError) -> Report:
    summary = f"The program could not be started ({error.strerror})."
    return Report("unreachable", summary, model_calls=0, lasting=not error_can_pass(error))


def _model_calls(stdout: bytes) -> int | None:
    """The count in the program's report, which is its whole output or its last line. Unknown is not 0."""
    for report in (stdout, stdout.rstrip().rpartition(b"\n")[2]):
        with suppress(ValueError):
            match orjson.loads(report):
                case {"model_calls": calls} if type(calls) is int and 0 <= calls < 2**31:
                    return calls
    return None
