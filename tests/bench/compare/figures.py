"""The figures that raw results come to, and the targets that they are held to."""

import operator
from statistics import median

from tests.bench.compare.app import TABLES

_FLAT = 0.05  # Memory is flat if it grows by less than this share over the second half of the runs.
_HOLDS = {"at least": operator.ge, "at most": operator.le, "below": operator.lt}
_FAR_MS = 80


def rate(rounds):
    return median(one["loaded"]["rate"] for one in rounds)


def cpu_ms(rounds):
    return median(sum(one["loaded"]["cpu_ms"].values()) for one in rounds)


def pooled_latencies(rounds):
    return sorted(ms for one in rounds for ms in one["alone"]["latencies_ms"])


def command_cost(samples, kind):
    return median(sample[kind] for sample in samples)


def reads_a_run(loads):
    return median(load["requests"] / load["runs"] - len(TABLES) for load in loads)


def targets(results):
    """A row for each target that these results can judge."""
    for part, judge in _JUDGES.items():
        if part in results:
            yield from judge(results[part])


def _target(figure, value, bound, must, aim=None):
    holds = _HOLDS[bound]
    reaches = "the aim" if aim and holds(value, aim) else "the must" if holds(value, must) else "**no**"
    return [figure, f"{value:.2f}", f"{bound} {must}", aim or "", reaches]


def _speed(speed):
    if not (ours := speed.get("handfast-serve")):
        return
    if released := speed.get("handfast-released"):
        yield _target("CPU a run, against 0.1.0", cpu_ms(ours) / cpu_ms(released), "at most", 0.5, 0.33)
    if "temporal-eager" in speed:
        temporals = [rounds for name, rounds in speed.items() if name.startswith("temporal")]
        pace = rate(ours) / max(map(rate, temporals))
        latency = median(pooled_latencies(ours)) / min(median(pooled_latencies(rounds)) for rounds in temporals)
        yield _target("Throughput against Temporal's fastest", pace, "at least", 1.2, 2)
        yield _target("Median latency against Temporal's fastest", latency, "at most", 1.3, 1)
    if dbos := speed.get("dbos-postgresql"):
        yield _target("Throughput against DBOS on PostgreSQL", rate(ours) / rate(dbos), "at least", 0.45, 1)


def _commands(cases):
    def ratio(command, case, against, kind):
        return command_cost(cases[case][command], kind) / command_cost(cases[against][command], kind)

    cpu = ratio("status", "none open", "released", "cpu_s")
    yield _target("CPU of `status RUN`, against 0.1.0", cpu, "at most", 0.6)
    for command in cases["many open"]:
        worst = max(ratio(command, "many open", "none open", kind) for kind in ("cpu_s", "seconds"))
        yield _target(f"`{command}` with many runs open, against none", worst, "at most", 1.2, 1)


def _distance(results):
    if _FAR_MS in results["handfast-serve"]:
        ours, released = (median(results[name][_FAR_MS]) for name in ("handfast-serve", "handfast-released"))
        yield _target(f"Latency at {_FAR_MS} ms from the hub, against 0.1.0", ours / released, "below", 1, 0.5)


def _replicas(loads):
    one, two = (median(load["rate"] for load in loads[count]) for count in (1, 2))
    yield _target("Reads with two verifiers", reads_a_run(loads[2]) / reads_a_run(loads[1]), "at most", 1.1, 1)
    yield _target("Throughput with two verifiers, on slow reads", two / one, "at least", 1.8, 2)


def _stored(logs):
    pace = rate(logs["stored"]) / rate(logs["empty"])
    yield _target("Throughput on a long log, against an empty one", pace, "at least", 0.9, 1)


def _in_flight(loads):
    most = max((one["sustained"] for one in loads if one["outcomes"].keys() == {"VERIFIED"}), default=0)
    yield _target("Saves in progress when each takes a second", most, "at least", 100, 500)


def _replay(rounds):
    share = median(one["rate"] / one["bare_rate"] for one in rounds)
    yield _target("Replay, against bare Ed25519 on one core", share, "at least", 0.33)


def _memory(samples):
    sizes = [one["rss_mb"]["serve"] for one in samples]
    yield _target("MB of the four services together", max(sizes), "below", 200)
    yield _target("Their growth over the second half", sizes[-1] / sizes[len(sizes) // 2 - 1] - 1, "below", _FLAT)


def _year(year):
    for name, kind in {"memory": "memory_mb", "disk": "disk_mb"}.items():
        share = year["archived"][kind] / year["never_archived"][kind]
        yield _target(f"NATS's {name} after a year, against never archiving", share, "below", 0.1)
    first, *_, last = year["months"]
    yield _target("Throughput in the last month, against the first", last["rate"] / first["rate"], "at least", 0.9)


_JUDGES = {
    "speed": _speed,
    "commands": _commands,
    "distance": _distance,
    "replicas": _replicas,
    "stored": _stored,
    "in-flight": _in_flight,
    "replay": _replay,
    "memory": _memory,
    "year": _year,
}
