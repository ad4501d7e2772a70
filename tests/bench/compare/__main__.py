"""Measure Handfast against Temporal and DBOS. It prints Markdown, and writes the raw results as JSON."""

import argparse
import json
import os
import platform
import time
from pathlib import Path

from tests.bench.compare import parts, programs, report
from tests.bench.compare.commands import commands
from tests.bench.compare.contenders import HANDFASTS, RIVALS
from tests.bench.compare.distance import distance
from tests.bench.compare.hard_day.contenders import CONTENDERS
from tests.bench.compare.hard_day.parts import hard_day, outage
from tests.bench.compare.year import year

_PARTS = [parts.speed, parts.kill, hard_day, outage, commands, distance, parts.replicas, parts.stored]
_PARTS += [parts.in_flight, parts.replay, parts.memory, year]
PARTS = {part.__name__.replace("_", "-"): part for part in _PARTS}


def positive(kind):
    def number(text):
        if not kind(text) > 0:
            raise argparse.ArgumentTypeError("it must be more than 0")
        return kind(text)

    return number


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m tests.bench.compare", description=__doc__)
    add, count, systems = parser.add_argument, positive(int), list(HANDFASTS | RIVALS | CONTENDERS)
    add("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}, or all (default: speed kill hard-day outage)")
    add("--only", nargs="+", choices=systems, default=systems, help="the systems to compare")
    add("--rounds", type=count, default=3, help="of each part that is timed (%(default)s)")
    add("--seconds", type=positive(float), default=5, help="under load, in each round (%(default)s)")
    add("--at-once", type=count, default=16, help="runs kept open under load (%(default)s)")
    add("--no-keys", action="store_true", help="submit Handfast's runs without an idempotency key")
    add("--open-runs", type=count, default=2_000, help="waiting for approval, for commands (%(default)s)")
    add("--round-trips", type=int, nargs="+", default=[0, 80, 160], help="in ms, for distance (%(default)s)")
    add("--year-runs", type=count, default=200_000, help="for year (%(default)s)")
    add("--stored-runs", type=count, default=100_000, help="in the log, for stored (%(default)s)")
    add("--offered", type=count, nargs="+", default=[150, 600], help="runs kept open, for in-flight (%(default)s)")
    add("--replay-runs", type=count, default=5_000, help="in the export, for replay (%(default)s)")
    add("--memory-runs", type=count, default=50_000, help="for memory (%(default)s)")
    add("--orders", type=count, default=1_000, help="for hard-day and outage (%(default)s)")
    add("--trouble-seconds", type=positive(float), default=60, help="of each outage or rate limit (%(default)s)")
    add("--seed", type=int, default=1, help="of the orders, their typos and their saves' fates (%(default)s)")
    add("--out", default="build/bench.json", help="the raw results (%(default)s)")
    options = parser.parse_args()
    options.parts = (
        list(PARTS) if options.parts == ["all"] else options.parts or ["speed", "kill", "hard-day", "outage"]
    )
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"there is no part {min(unknown)!r}; use {', '.join(PARTS)}, or all")
    return options


def main():
    options = parse()
    machine = {"cores": len(os.sched_getaffinity(0)), "load": os.getloadavg()[0], "python": platform.python_version()}
    results = {"schema_version": "handfast.bench/v1", "options": vars(options), "machine": machine, "took_s": {}}
    results["libraries"] = programs.LIBRARIES
    out = Path(options.out)
    out.parent.mkdir(parents=True, exist_ok=True)
    try:
        for part in options.parts:
            began = time.monotonic()
            results[part] = PARTS[part](options)
            results["took_s"][part] = round(time.monotonic() - began)
            out.write_text(json.dumps(results))
    finally:  # A part that fails does not cost the figures of those before it.
        print(report.markdown(results))
    print("\n{cores} cores, load {load:.1f} at the start, Python {python}.".format_map(machine))


if __name__ == "__main__":
    main()
