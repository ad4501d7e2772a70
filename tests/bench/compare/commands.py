"""What one command costs, from its start to its exit, beside a `serve` that does the work."""

import asyncio
import itertools
import json
import os
import time
from contextlib import ExitStack

from handfast import api
from tests.bench.compare.contenders import HANDFASTS
from tests.support.deployment import eventually

_SAMPLES = 3  # Of each command, in each round.
_NUMBERS = itertools.count()


def commands(options):
    """The deployments stay up side by side and take turns, so a change in the machine's pace hits them alike."""
    cases = {
        "released": ("handfast-released", 0),
        "none open": ("handfast-serve", 0),
        "many open": ("handfast-serve", options.open_runs),
    }
    results = {case: {"status": [], "approve": [], "run": []} for case in cases}
    with ExitStack() as stack:
        contenders = {case: stack.enter_context(HANDFASTS[name](gated=True)) for case, (name, _) in cases.items()}
        for case, (_, runs) in cases.items():
            asyncio.run(_leave_open(contenders[case].deployment, runs))
        for _, (case, contender) in itertools.product(range(options.rounds * _SAMPLES), contenders.items()):
            for command, cost in _one_run(contender).items():
                results[case][command].append(cost)
    return results


async def _leave_open(deployment, runs):
    if not runs:
        return
    async with deployment.connect() as session:
        for number in range(runs):
            params = {"owner": f"open-{number}", "run": f"open-{number}"}
            last = await api.submit(session, deployment.folder / "job", params)
        await api.wait(session, last)
        assert len(await api.inbox(session)) == runs


def _one_run(contender):
    """Each command once, on a run that waits for approval and is then carried to its end."""
    key, costs = f"timed-{next(_NUMBERS)}", {}

    def timed(*arguments, expect=0):
        began, cpu = time.perf_counter(), sum(os.times()[2:4])
        printed = contender.command(*arguments, expect=expect)
        costs[arguments[0]] = {"seconds": time.perf_counter() - began, "cpu_s": sum(os.times()[2:4]) - cpu}
        return printed

    run_id = json.loads(timed("run", "job", f"--param=owner={key}", f"--param=run={key}", "--json", expect=3))["run_id"]
    assert json.loads(timed("status", run_id, "--json"))["run_id"] == run_id
    timed("approve", run_id, "referrals")
    eventually(lambda: contender.ask_app("/saves", key).get(key) == {"referrals": 1})
    contender.command("resume", run_id, expect=3)
    contender.command("approve", run_id, "charges")
    eventually(lambda: contender.ask_app("/saves", key)[key] == {"referrals": 1, "charges": 1})
    return costs
