"""Runs a Flow bundle through `openadapt-flow run`, whose gate its raw `replay` would skip."""

import os
import shutil
import sys
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import orjson

from handfast.contracts.flow.capability import START_UP_S, FlowAction
from handfast.contracts.refusal import Refusal
from handfast.contracts.templates.text import Bindings
from handfast.services.connectors.programs import Finished, environment, run_program
from handfast.services.executor.command import not_started, private_copy
from handfast.services.executor.sender import MAX_DETAIL_CHARACTERS, Report, Send, Sender
from handfast.services.site.bundles import Bundle

_QUIET = {"DO_NOT_TRACK": "1", "OPENADAPT_FLOW_NO_AUTO_INSTALL": "1"}
# Approvals are ours, and already given. A repair would run something other than what was admitted.
_OPTIONS = ("--approval-mode", "not_gated", "--no-auto-repair", "--allow-unencrypted")


class FlowSender(Sender[FlowAction]):
    spec = FlowAction
    concurrency = 1  # One desktop has one pointer.

    @asynccontextmanager
    async def prepare(self, action: FlowAction, bindings: Bindings, bundle: Bundle) -> AsyncIterator[Send]:
        settings = self.access.flow
        assert settings is not None
        # Flow's report, screenshots and keys go here, and are removed: they hold values in the clear.
        with private_copy(bundle) as copy, TemporaryDirectory(prefix="handfast-", ignore_cleanup_errors=True) as name:
            scratch = Path(name)
            env = environment({"HOME": name, "PLAYWRIGHT_BROWSERS_PATH": _browsers(), **_QUIET, **self.access.env})
            if (program := shutil.which(settings.program, path=env.get("PATH"))) is None:
                remedy = "Install openadapt-flow in an environment of its own, and name it as `act.flow.program`."
                raise Refusal("site.not_installed", f"The executor finds no program {settings.program}.", remedy)
            (scratch / "params.json").write_bytes(orjson.dumps(action.texts(bindings)))
            argv = [program, "run", str(copy), "--config", settings.config, "--pin-digest", bundle.digest, *_OPTIONS]
            argv += ["--params-file", str(scratch / "params.json"), "--run-dir", str(scratch / "run")]
            here = partial(run_program, cwd=Path(settings.config).parent, env=env)
            # Asked now, a refusal halts the step. After the claim it would need reconciling.
            if (await here([*argv, "--dry-run"], seconds=START_UP_S)).exit_code != 0:
                remedy = f"See why with `{settings.program} run {bundle.folder} --config {settings.config} "
                remedy += "--allow-unencrypted --dry-run`."
                raise Refusal("site.flow_refused", "Flow refuses to run this bundle with its config.", remedy)
            yield partial(_run, partial(here, argv), scratch / "run/report.json")


def _browsers() -> str:
    """Where Playwright has put its browsers, which it would not find from a scratch home."""
    caches = "Library/Caches" if sys.platform == "darwin" else ".cache"
    return os.environ.get("PLAYWRIGHT_BROWSERS_PATH") or str(Path.home() / caches / "ms-playwright")


async def _run(start: Callable[..., Coroutine[Any, Any, Finished]], report: Path, seconds: float) -> Report:
    try:
        finished = await start(seconds=seconds)
    except OSError as error:
        return not_started(error)
    detail = (finished.stdout + finished.stderr).decode(errors="replace")[-MAX_DETAIL_CHARACTERS:]
    if finished.exit_code is None:
        return Report("unanswered", "Flow ran out of time, and its process group was killed.", detail)
    summary = f"Flow exited with status {finished.exit_code}."
    return Report("failed" if finished.exit_code else "replied", summary, detail, _model_calls(report))


def _model_calls(report: Path) -> int | None:
    """All that is taken from Flow's report. It can say `success` with nothing saved."""
    try:
        calls = orjson.loads(report.read_bytes())["model_calls"]
    except (OSError, ValueError, LookupError, TypeError):
        return None
    return calls if type(calls) is int and 0 <= calls < 2**31 else None
