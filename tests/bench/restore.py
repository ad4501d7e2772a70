"""`python -m tests.bench.restore [RUNS]` restores a backup in which that many runs await approval."""

import asyncio
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from handfast import api
from handfast.demo import apps
from handfast.services.site.config import SERVICES
from tests.support.deployment import Clinic
from tests.support.restores import approved


async def submit(clinic, count):
    async with clinic.connect() as session, session.open_log(*SERVICES):
        run_ids = [
            await api.submit(
                session, clinic.parent, clinic.params(referral_no=f"R-{number}"), approval_mode="each_item"
            )
            for number in range(count)
        ]
        for run_id in run_ids:
            await api.wait(session, run_id)
    return run_ids


def timed(clinic, *arguments, expect=0):
    started = time.monotonic()
    printed = clinic.cli(*arguments, expect=expect).stdout
    print(f"{time.monotonic() - started:6.1f} s  handfast {' '.join(arguments)}")
    return printed


async def main(count):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with apps.emr(folder) as emr, apps.billing(folder) as billing, Clinic(folder, emr, billing) as clinic:
            run_ids = await submit(clinic, count)
            timed(clinic, "backup", "--out", "backup")
            await approved(clinic, run_ids[0], "intake")
            timed(clinic, "restore", "backup")
            print(
                *(line for line in timed(clinic, "resume", "--all", "--yes", expect=3).splitlines() if "open:" in line)
            )
            async with clinic.connect() as session:
                states = Counter((run.outcome, run.steps[0].code) for run in await api.statuses(session))
            print(f"{dict(states)}; saves received: {len(emr.saves_received)}")
            await clinic.export()


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if len(sys.argv) > 1 else 2000))
