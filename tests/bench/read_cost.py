"""What a check costs as its table grows, with scoped reads and with unscoped ones.

python -m tests.bench.read_cost
"""

import asyncio
import resource
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

from handfast import api
from tests.support import referrals
from tests.support.deployment import Deployment
from tests.support.hospital import BYSTANDER, Hospital

CASES = [("scoped", 1_000, 30), ("scoped", 1_000_000, 30), ("unscoped", 100_000, 3), ("unscoped", 1_000_000, 3)]


def fill(hospital: Hospital, rows: int) -> None:
    hospital.rows(
        "with recursive n(i) as (select 1 union all select i + 1 from n where i < ?) "
        "insert into referrals select null, ?, 'BULK-' || i, 'pain in the left knee, since a fall', 'routine' from n",
        rows,
        BYSTANDER,
    )


async def _runs(folder: Path, kind: str, rows: int, runs: int) -> str:
    with Hospital(folder) as hospital, Deployment(folder) as deployment:
        fill(hospital, rows)
        reads = referrals.SCOPED if kind == "scoped" else referrals.EVERY_TABLE
        process = referrals.install(deployment, hospital, reads=reads)
        seconds, cpu_seconds, endings = [], [], set()
        async with deployment.connect() as session:
            for number in range(runs):
                started, cpu_started = time.perf_counter(), time.process_time()
                status = await api.run(session, process, referrals.params(number=f"R-{number}"))
                seconds.append(time.perf_counter() - started)
                cpu_seconds.append(time.process_time() - cpu_started)
                endings.add(status.steps[0].code or status.outcome)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> (20 if sys.platform == "darwin" else 10)
    medians = " | ".join(f"{statistics.median(each) * 1000:,.0f} ms" for each in (seconds, cpu_seconds))
    return f"| {kind} | {rows:,} | {runs} | {', '.join(endings)} | {medians} | {peak} MiB |"


def measure(kind: str, rows: int, runs: int) -> str:
    with TemporaryDirectory() as folder:
        return asyncio.run(_runs(Path(folder), kind, rows, runs))


if __name__ == "__main__":
    print("| Reads | Rows | Runs | Ends | Median time | Median CPU | Peak memory |\n|---|---|---|---|---|---|---|")
    # A process for each case, so that each has its own peak.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for case in CASES:
            print(pool.submit(measure, *case).result(), flush=True)
