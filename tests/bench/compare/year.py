"""Twelve months of real runs through one `serve`, with an archive at the end of each."""

import asyncio
import sys
import time

from handfast import api
from tests.bench.compare import long_log, meter
from tests.bench.compare.contenders import HANDFASTS, scratch

_MONTHS = 12
_DOUBTS_IN = (2, 5, 8)  # Each of these months leaves saves in doubt, which are settled two months later.
_DOUBTS = 3
_UNTIL_MEMORY_IS_RETURNED_S = 300  # Go hands freed memory back to the system only after some minutes.


def year(options):
    monthly, months = max(options.year_runs // _MONTHS, 1), []
    with HANDFASTS["handfast-serve"]() as contender:
        deployment, archive = contender.deployment, contender.folder / "archive"
        contender.load(options.at_once, runs=options.at_once * 10)  # Or the first month would be slowed by warming up.
        for month in range(1, _MONTHS + 1):
            if month - 2 in _DOUBTS_IN:
                asyncio.run(_settle(deployment))
            load = contender.load(options.at_once, runs=monthly)
            if month in _DOUBTS_IN:
                outcomes = contender.ask(start=[f"late-{month}-{number}" for number in range(_DOUBTS)])
                assert all(outcome.startswith("RECONCILIATION_REQUIRED") for outcome in outcomes), outcomes
            before, began = _footprint(contender), time.monotonic()
            contender.command("archive", "--older-than", 0, "--out", archive)
            figures = {"rate": load["rate"], "cpu_ms": sum(load["cpu_ms"].values()), "before": before}
            months.append(figures | {"archive_s": time.monotonic() - began, "after": _footprint(contender)})
            print(f"month {month}: {months[-1]}", file=sys.stderr, flush=True)
        shrunk_at = time.monotonic() + _UNTIL_MEMORY_IS_RETURNED_S
        audit = _replay_all(contender, archive)
        assert audit.holds and audit.receipts["VERIFIED"] >= monthly * _MONTHS, audit
        results = {"months": months, "entries": audit.entries, "archive_mb": _disk_mb(archive)}
        time.sleep(max(0, shrunk_at - time.monotonic()))
        results["archived"] = _footprint(contender)
    return results | {"runs": monthly * _MONTHS, "never_archived": _never_archived(monthly * _MONTHS, options)}


async def _settle(deployment):
    async with deployment.connect() as session:
        in_doubt = await api.reconcilable(session)
        assert len(in_doubt) == _DOUBTS
        for run, step in in_doubt:
            await api.reconcile(session, run.run_id, step.name, "handled_outside", note="Entered by hand.")


def _replay_all(contender, archive):
    contender.command("export", "--out", last := contender.folder / "last.jsonl")
    return asyncio.run(api.replay([*sorted(archive.glob("*.jsonl")), last], contender.deployment.trust))


def _never_archived(runs, options):
    with scratch() as folder, HANDFASTS["handfast-serve"](folder=long_log.copy_into(folder, runs)) as contender:
        contender.load(options.at_once, seconds=options.seconds)
        return _footprint(contender)


def _footprint(contender):
    memory_mb = meter.megabytes(contender.members(), "Rss")["nats-server"]
    return {"memory_mb": memory_mb, "disk_mb": _disk_mb(contender.folder / ".handfast/nats")}


def _disk_mb(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6
