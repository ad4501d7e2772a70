"""Raw results as Markdown tables. A figure is the median of its rounds; latencies are pooled."""

import math
from statistics import mean, median

TITLES = {
    "handfast-library": "Handfast, in the caller's process",
    "handfast-serve": "Handfast, one `serve`",
    "handfast-four": "Handfast, four `serve`",
    "temporal": "Temporal, ordinary activities",
    "temporal-eager": "Temporal, local activities and eager start",
    "dbos-postgresql": "DBOS on PostgreSQL",
    "dbos-sqlite": "DBOS on SQLite",
    "dbos-patient": "DBOS, first retry after 10 s",
}
_FLAT = 0.05  # Memory is flat if it grows by less than this share over the second half of the runs.


def markdown(results) -> str:
    tables = [_TABLES[part](results[part]) for part in _TABLES if part in results]
    if targets := list(_targets(results)):
        tables.append(_table(["Figure", "Measured", "Must reach", "Aim", "Reaches"], targets))
    return "\n\n".join(tables)


def _table(heads, rows):
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [heads, ["---"] * len(heads), *rows])


def _rate(rounds):
    return median(one["loaded"]["rate"] for one in rounds)


def _latencies(rounds):
    return sorted(ms for one in rounds for ms in one["alone"]["latencies_ms"])


def _rates(rounds):
    rates = [one["loaded"]["rate"] for one in rounds]
    return f"{median(rates):.1f} ({min(rates):.1f} to {max(rates):.1f})"


def _speed(results):
    def row(name, rounds):
        latencies, loaded = _latencies(rounds), [one["loaded"] for one in rounds]
        shares = {part: median(batch["cpu_ms"].get(part, 0) for batch in loaded) for part in loaded[0]["cpu_ms"]}
        return [
            TITLES[name],
            _rates(rounds),
            f"{median(sum(batch['cpu_ms'].values()) for batch in loaded):.1f}",
            ", ".join(f"{part} {ms:.1f}" for part, ms in sorted(shares.items())),
            f"{median(batch['app_cpu_ms'] for batch in loaded):.1f}",
            f"{median(latencies):.1f}",
            f"{latencies[math.ceil(len(latencies) * 0.99) - 1]:.1f} (of {len(latencies)})",
            f"{max(sum(one['peak_mb'].values()) for one in rounds):.0f}",
        ]

    heads = ["System", "Runs a second", "CPU ms a run", "Of which", "App's CPU ms", "Median ms", "p99 ms", "Peak MB"]
    return _table(heads, [row(*item) for item in results.items()])


def _kill(results):
    rows = [
        [TITLES[name], *(f"{case['saves']} saved, {case['outcome']}" for case in cases.values())]
        for name, cases in results.items()
    ]
    return _table(["Worker killed just after the write", "Reads show the write", "Reads do not show it yet"], rows)


def _by_system(results, figures):
    rows = [[title, *map(figure, results.values())] for title, figure in figures.items()]
    return _table(["", *(TITLES[name] for name in results)], rows)


def _hard_day(results):
    def trouble(what):
        return lambda day: day["trouble"].get(what, 0)

    def stop(order_no, row):
        return [
            order_no,
            "yes" if row["typo"] else "no",
            row["step"],
            row["code"],
            ", ".join(row["fates"]) or "none came",
        ]

    figures = {
        "Records saved twice": lambda day: sum(day["saved_twice"].values()),
        "Orders that ended well, with a record missing, wrong or doubled": lambda day: len(day["falsely_good"]),
        "Good orders that needed a person": lambda day: f"{len(day['good_but_stopped'])} of {day['good']}",
        "Orders with a typo that were right after the correction": lambda day: f"{day['corrected']} of {day['typos']}",
        "Saves that a person settled": lambda day: day["settled"],
        "Orders that were right in the end": lambda day: f"{day['right']} of {day['good'] + day['typos']}",
        "Replies lost": trouble("reply lost"),
        "Slow commits": trouble("slow commit"),
        "Requests answered 503": trouble("answered 503"),
        "Requests answered 429": trouble("answered 429"),
        "Seconds until the first pass ended": lambda day: f"{day['seconds']:.0f}",
    }
    stops = [stop(*item) for day in results.values() for item in day["for_a_person"].items()]
    heads = ["Order for a person", "Has a typo", "Step", "Code", "Its saves, at the gateway"]
    return "\n\n".join([_by_system(results, figures), *([_table(heads, stops)] if stops else [])])


def _outage(results):
    def rates(counts):
        return f"{mean(counts):.1f}, {max(counts)}"

    figures = {
        "Steps waiting": lambda one: one["waiting"],
        "Requests a second once all wait: mean, peak": lambda one: rates(one["each_second"][one["all_wait_at"] :]),
        "The same, from the first request": lambda one: rates(one["each_second"]),
        "Orders that ended well and right once it was back": lambda one: one["right"],
    }
    return _by_system(results, figures)


def _stored(results):
    def row(log, rounds):
        ready_s = median(one["ready_s"] for one in rounds)
        server_mb = max(one["peak_mb"]["nats-server"] for one in rounds)
        return [log, _rates(rounds), f"{median(_latencies(rounds)):.1f}", f"{ready_s:.1f}", f"{server_mb:.0f}"]

    heads = ["Log", "Runs a second", "Median ms", "Seconds until `serve` is ready", "Server's MB"]
    return _table(heads, [row(*item) for item in results.items()])


def _in_flight(results):
    def row(one):
        outcomes = ", ".join(f"{count} {outcome}" for outcome, count in one["outcomes"].items())
        return [one["offered"], f"{one['sustained']:.0f}", one["peak"], f"{one['rate']:.1f}", outcomes]

    return _table(["Runs kept open", "Saves in progress, mean", "Peak", "Runs a second", "Outcomes"], map(row, results))


def _replay(rounds):
    row = [f"{median(one[name] for one in rounds):,.0f}" for name in ("entries", "rate", "bare_rate")]
    row.append(f"{median(one['cores'] for one in rounds):.2f}")
    return _table(["Entries", "Replayed a second", "Bare verifications a second", "Cores that replay used"], [row])


def _memory(samples):
    names = sorted(samples[0]["rss_mb"])
    rows = [[f"{one['runs']:,}", *(f"{one['rss_mb'][name]:.0f}" for name in names)] for one in samples]
    return _table(["Resident MB after this many runs", *names], rows)


def _reaches(must, aim=False):
    return "the aim" if aim else "the must" if must else "**neither**"


def _at_least(figure, value, must, aim):
    return [figure, f"{value:.2f}", must, aim, _reaches(value >= must, value >= aim)]


def _against_rivals(speed):
    temporals = [rounds for name, rounds in speed.items() if name.startswith("temporal")]
    dbos = speed.get("dbos-postgresql")
    for name in (name for name in speed if name.startswith("handfast")):
        ours, title, latency = _rate(speed[name]), TITLES[name], median(_latencies(speed[name]))
        if "temporal-eager" in speed:
            yield _at_least(f"{title}: throughput against Temporal's fastest", ours / max(map(_rate, temporals)), 2, 4)
        if dbos:
            yield _at_least(f"{title}: throughput against DBOS on PostgreSQL", ours / _rate(dbos), 0.6, 1)
        if dbos and "temporal-eager" in speed:
            must, aim = min(median(_latencies(rounds)) for rounds in temporals), median(_latencies(dbos))
            limits = [f"below {must:.1f} (Temporal)", f"{aim:.1f} (DBOS)"]
            reached = _reaches(latency < must, latency < must and latency <= aim)
            yield [f"{title}: median ms, one run at a time", f"{latency:.1f}", *limits, reached]


def _targets(results):
    yield from _against_rivals(results.get("speed", {}))
    if logs := results.get("stored"):
        figure = f"Throughput with {results['options']['stored_runs']:,} runs stored, against an empty log"
        yield _at_least(figure, _rate(logs["stored"]) / _rate(logs["empty"]), 0.85, 1)
    if loads := results.get("in-flight"):
        most = max((one["sustained"] for one in loads if one["outcomes"].keys() == {"VERIFIED"}), default=0)
        yield [
            "Runs in flight when each save takes a second",
            f"{most:.0f}",
            100,
            500,
            _reaches(most >= 100, most >= 500),
        ]
    if rounds := results.get("replay"):
        share = median(one["rate"] / one["bare_rate"] for one in rounds)
        cores = median(one["cores"] for one in rounds)
        measured, reached = (
            f"{share:.2f}, on {cores:.1f} cores",
            _reaches(share >= 1 / 3, share >= 1 / 3 and cores >= 1.5),
        )
        yield ["Replay, against bare Ed25519 on one core", measured, "a third", "both cores used", reached]
    if samples := results.get("memory"):
        half, last = samples[len(samples) // 2 - 1]["rss_mb"], samples[-1]["rss_mb"]
        most, growth = max(one["rss_mb"]["serve"] for one in samples), last["serve"] / half["serve"] - 1
        measured = f"at most {most:.0f} MB, {growth:+.1%} over the second half"
        figure = f"Memory of the four services together over {samples[-1]['runs']:,} runs"
        yield [figure, measured, "flat, under 200 MB", "", _reaches(most < 200 and growth < _FLAT)]


_TABLES = {
    "speed": _speed,
    "kill": _kill,
    "hard-day": _hard_day,
    "outage": _outage,
    "stored": _stored,
    "in-flight": _in_flight,
    "replay": _replay,
    "memory": _memory,
}
