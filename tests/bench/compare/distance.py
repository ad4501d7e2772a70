"""The latency of a run when the sites are far from the hub, today and in the release."""

import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

from tests.bench.compare.contenders import scratch
from tests.release.released import COMMIT, ROOT, SOURCES, git

_SCRIPT = Path(__file__).with_name("clients") / "across_sites.py"
_RUNS = 3  # For each of --rounds.


def distance(options):
    results = {"handfast-serve": {}, "handfast-released": {}}
    with scratch() as release:
        subprocess.run(["tar", "-x", "-C", release], input=git("archive", COMMIT).stdout, check=True)
        trees = dict(zip(results, (ROOT, release), strict=True))
        for round_trip_ms, (name, tree) in itertools.product(options.round_trips, trees.items()):
            results[name][round_trip_ms] = _latencies(tree, round_trip_ms, _RUNS * options.rounds)
    return results


def _latencies(tree, round_trip_ms, runs):
    env = os.environ | {"PYTHONPATH": os.pathsep.join(str(tree / source) for source in (*SOURCES, "."))}
    with scratch() as folder:
        argv = [sys.executable, _SCRIPT, folder, str(round_trip_ms), str(runs)]
        return json.loads(subprocess.check_output(argv, cwd=tree, env=env))
