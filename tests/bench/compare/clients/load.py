"""The one load generator. It takes orders as JSON lines, and answers each with one."""

import asyncio
import itertools
import json
import sys
import time
from collections import Counter

STEP_TIMEOUT_S = 10


async def obey(run, rejoin):
    """`run(key)` starts a run and `rejoin(key)` finds one again. Both return its outcome."""
    answer = "ready"
    while True:
        print(json.dumps(answer), flush=True)
        if not (line := await asyncio.to_thread(sys.stdin.readline)):
            return
        match json.loads(line):
            case {"start": keys}:
                answer = await asyncio.gather(*map(run, keys))
            case {"rejoin": keys}:
                answer = await asyncio.gather(*map(rejoin, keys))
            case order:
                answer = await _closed_loop(run, **order)


async def _closed_loop(run, prefix, at_once, seconds=float("inf"), runs=None):
    """Keep `at_once` runs open until the time or the number is used up, then let them end."""
    numbers = itertools.islice(itertools.count(), runs)
    latencies, outcomes = [], Counter()
    began = time.perf_counter()

    async def lane():
        for number in numbers:
            started = time.perf_counter()
            outcome = await run(f"{prefix}{number}")
            ended = time.perf_counter()
            outcomes[outcome] += 1
            latencies.append(round((ended - started) * 1000, 3))
            if ended - began >= seconds:
                return

    await asyncio.gather(*(lane() for _ in range(at_once)))
    return {"seconds": time.perf_counter() - began, "latencies_ms": latencies, "outcomes": outcomes}
