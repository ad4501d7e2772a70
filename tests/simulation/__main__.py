"""`python -m tests.simulation COUNT [FIRST]` plays that many seeds, on every core."""

import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from tests.simulation.world import simulate

if __name__ == "__main__":
    count, first = int(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 0
    seeds, started = range(first, first + count), time.monotonic()
    with ProcessPoolExecutor() as pool:
        endings = sum(pool.map(simulate, [seeds[start : start + 500] for start in range(0, count, 500)]), Counter())
    for ending, times in sorted(endings.items()):
        print(f"{times:8}  {ending}")
    print(f"{count} seeds kept every promise, in {time.monotonic() - started:.0f} s.")
