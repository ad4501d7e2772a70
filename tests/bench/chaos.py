"""Runs across a hub of three nodes and two sites, while services and the log's leader are killed and paused.

    python -m tests.bench.chaos [--runs 1000] [--seed 1]

The seed fixes the draws, not the timing. It exits 1, and keeps its folder, if a promise was broken.
SIGTERM ends it early, with a report on the runs so far.
"""

import argparse
import asyncio
import logging
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from tests.support.chaos import Chaos


async def until_terminated(chaos):
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, chaos.enough.set)
    return await chaos.run()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    logging.getLogger("asyncio").setLevel(logging.ERROR)
    folder = Path(tempfile.mkdtemp(prefix="handfast-chaos-"))
    print(f"Working in {folder}", flush=True)
    chaos = Chaos(
        folder, runs=options.runs, seed=options.seed, at_once=16, apart=True, runs_a_fault=8, faults_a_leader_kill=15
    )
    started = time.monotonic()
    report = asyncio.run(until_terminated(chaos))
    print(f"{report.outcomes.total()} of {options.runs} runs in {time.monotonic() - started:.0f} s")
    for title, counts in (("Faults", report.faults), ("Runs", report.outcomes), ("Steps that stopped", report.stops)):
        print(title, *(f"{count:6} {name}" for name, count in counts.most_common()), sep="\n")
    print(f"Ended in reconciliation: {report.outcomes['RECONCILIATION_REQUIRED']}")
    print(f"Steps verified by reading, with no word from their executor: {report.recovered}")
    print(f"Broken promises: {len(report.violations)}", *report.violations, sep="\n")
    if not report.violations:
        shutil.rmtree(folder)
    return bool(report.violations)


if __name__ == "__main__":
    sys.exit(main())
