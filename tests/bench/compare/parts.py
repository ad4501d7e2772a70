"""The measurements. Each takes the command's options and returns raw results, ready for JSON."""

import asyncio
import itertools
import os
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from nacl.signing import VerifyKey

from handfast import api
from handfast.contracts.encoding import unb64
from handfast.contracts.keys import dsse_message
from handfast.events.audit import export
from handfast.events.log.signing import PAYLOAD_TYPE
from handfast.services.site.config import SERVICES
from tests.bench.compare import long_log, meter, programs
from tests.bench.compare.contenders import HANDFASTS, RIVALS, Handfast, scratch
from tests.support import history
from tests.support.deployment import Deployment, eventually

_MEMORY_SAMPLES = 10
_BARE_SIGNATURES = 20_000
_SLOW_READ_S = 0.2
_SLOW_READS_AT_ONCE = 4
_UNTIL_REPLICAS_MEET_S = 3


def speed(options):
    """Every round starts each system afresh and alone, and begins with another one."""
    names = _chosen(options)
    results = {name: [] for name in names}
    _install(names)
    for number in range(options.rounds):
        turn = number * len(names) // options.rounds
        for name in names[turn:] + names[:turn]:
            with _contender(name, options) as contender:
                results[name].append(_round(contender, options))
            _progress(f"round {number + 1}, {name}: {results[name][-1]['loaded']['rate']:.1f} runs a second")
    return results


def kill(options):
    """Nothing is timed, so the systems wait out their timeouts side by side."""

    def after_the_write(name):
        keys = ["shown-1", "late-1"]
        with (HANDFASTS | RIVALS)[name]() as contender:
            contender.load(1, runs=1)
            contender.tell(start=keys)
            eventually(lambda: all(contender.ask_app("/saves", key) for key in keys))
            contender.kill_worker()
            contender.start_worker()
            outcomes = contender.ask(rejoin=keys)
            return {
                key.partition("-")[0]: {"outcome": outcome, "saves": contender.ask_app("/saves", key)[key]["referrals"]}
                for key, outcome in zip(keys, outcomes, strict=True)
            }

    _install(names := _chosen(options))
    with ThreadPoolExecutor(4) as pool:
        return dict(zip(names, pool.map(after_the_write, names), strict=True))


def stored(options):
    results = {"empty": [], "stored": []}
    with scratch() as folder:
        long_log.copy_into(folder, options.stored_runs)
        os.sync()  # Or the copy would be written out during the first round.
        for _, (log, place) in itertools.product(range(options.rounds), {"empty": None, "stored": folder}.items()):
            with _contender("handfast-serve", options, folder=place) as contender:
                results[log].append(_round(contender, options) | {"ready_s": contender.ready_s})
    return results


def in_flight(options):
    """Counted at the app, as saves in progress: a run that only queues is not in flight."""
    results = []
    for offered in options.offered:
        with _contender("handfast-serve", options, saves_at_once=offered) as contender:
            contender.load(options.at_once, seconds=1)
            with meter.sampling(lambda: (time.monotonic(), contender.ask_app("/slow-saves")), 0.1) as samples:
                began, seconds = time.monotonic(), 4 * options.seconds
                batch = contender.load(offered, "slow", may_stop=True, seconds=seconds)
        steady = [count for at, count in samples if seconds / 4 <= at - began <= seconds]
        peak = max(count for _, count in samples)
        results.append(batch | {"offered": offered, "sustained": statistics.mean(steady), "peak": peak})
    return results


def replicas(options):
    """Reads are slow, and a verifier makes few at once, so they are the limit and the CPU is not."""
    results = {1: [], 2: []}
    for _, count in itertools.product(range(options.rounds), results):
        serving = {"serve": [name for name in SERVICES if name != "verifier"]}
        serving |= {f"verifier-{number}": ["verifier"] for number in range(count)}
        with Handfast(serving, reads_at_once=_SLOW_READS_AT_ONCE) as contender:
            contender.ask_app("/slow-reads", _SLOW_READ_S)
            contender.load(options.at_once, may_read_more=True, seconds=_UNTIL_REPLICAS_MEET_S)
            results[count].append(contender.load(4 * options.at_once, may_read_more=True, seconds=4 * options.seconds))
    return results


def replay(options):
    with scratch() as folder:
        deployment, log = Deployment(long_log.copy_into(folder, options.replay_runs)), folder / "log.jsonl"
        deployment.cli("export", "--out", log)
        return [_replayed(log, deployment.trust, options.replay_runs) for _ in range(options.rounds)]


def memory(options):
    """The four services share one process, so its memory bounds that of each."""
    results, done = [], 0
    with _contender("handfast-serve", options) as contender:
        for _ in range(_MEMORY_SAMPLES):
            done += contender.load(options.at_once, runs=max(options.memory_runs // _MEMORY_SAMPLES, 1))["runs"]
            results.append({"runs": done, "rss_mb": _without_app(meter.megabytes(contender.members(), "Rss"))})
            _progress(f"memory: {done:,} runs")
    return results


def _round(contender, options):
    contender.load(options.at_once, seconds=options.seconds / 3)  # The warm-up.
    processes = contender.members()
    with meter.sampling(lambda: _without_app(meter.megabytes(processes)), 1) as samples:
        loaded = contender.load(options.at_once, seconds=options.seconds)
    alone = contender.load(1, seconds=options.seconds / 2)
    return {"loaded": loaded, "alone": alone, "peak_mb": max(samples, key=lambda sample: sum(sample.values()))}


def _replayed(log, trust, runs):
    keys = {name: VerifyKey(unb64(key.public_key)) for name, key in history.trust().keys.items()}
    with log.open("rb") as file:
        entries = [export.parse_line(line) for line in itertools.islice(file, 1, _BARE_SIGNATURES)]
    signed = [(keys[e.key_id], dsse_message(PAYLOAD_TYPE, e.data), unb64(e.signature)) for e in entries]
    began = time.perf_counter()
    for key, message, signature in signed:
        key.verify(message, signature)
    bare_rate = len(signed) / (time.perf_counter() - began)
    began, cpu = time.perf_counter(), sum(os.times()[:4])
    audit = asyncio.run(api.replay(log, trust))
    seconds, cpu = time.perf_counter() - began, sum(os.times()[:4]) - cpu
    assert audit.holds and audit.receipts == {"VERIFIED": runs}, audit
    return {"entries": audit.entries, "rate": audit.entries / seconds, "bare_rate": bare_rate, "cores": cpu / seconds}


def _chosen(options):
    return [name for name in options.only if name in HANDFASTS | RIVALS]


def _contender(name, options, **settings):
    return HANDFASTS[name](keyed=not options.no_keys, **settings) if name in HANDFASTS else RIVALS[name]()


def _install(names):
    needs = {"temporal": programs.temporal, "postgresql": programs.postgresql}
    for name in RIVALS.keys() & names:
        programs.rivals_python()
        for word in needs.keys() & name.split("-"):
            needs[word]()


def _without_app(figures):
    return {name: figure for name, figure in figures.items() if name != "app"}


def _progress(line):
    print(line, file=sys.stderr, flush=True)
