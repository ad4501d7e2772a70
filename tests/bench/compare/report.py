"""Raw results as Markdown tables. A figure is the median of its rounds; latencies are pooled."""

import math
from statistics import mean, median

from tests.bench.compare.figures import command_cost, cpu_ms, pooled_latencies, reads_a_run, targets

TITLES = {
    "handfast-library": "Handfast, in the caller's process",
    "handfast-serve": "Handfast, one `serve`",
    "handfast-released": "Handfast 0.1.0, one `serve`",
    "handfast-four": "Handfast, four `serve`",
    "temporal": "Temporal, ordinary activities",
    "temporal-eager": "Temporal, local activities and eager start",
    "dbos-postgresql": "DBOS on PostgreSQL",
    "dbos-sqlite": "DBOS on SQLite",
    "dbos-patient": "DBOS, first retry after 10 s",
}


def markdown(results) -> str:
    tables = [_TABLES[part](results[part]) for part in _TABLES if part in results]
    if rows := list(targets(results)):
        tables.append(_table(["Figure", "Measured", "Must reach", "Aim", "Reaches"], rows))
    return "\n\n".join(tables)


def _table(heads, rows):
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [heads, ["---"] * len(heads), *rows])


def _rates(rounds):
    rates = [one["loaded"]["rate"] for one in rounds]
    return f"{median(rates):.1f} ({min(rates):.1f} to {max(rates):.1f})"


def _speed(results):
    def row(name, rounds):
        latencies, loaded = pooled_latencies(rounds), [one["loaded"] for one in rounds]
        shares = {part: median(batch["cpu_ms"].get(part, 0) for batch in loaded) for part in loaded[0]["cpu_ms"]}
        return [
            TITLES[name],
            _rates(rounds),
            f"{cpu_ms(rounds):.1f}",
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


def _commands(results):
    def cell(samples):
        return f"{command_cost(samples, 'cpu_s'):.2f}, {command_cost(samples, 'seconds'):.2f}"

    rows = [[case, *map(cell, commands.values())] for case, commands in results.items()]
    return _table(["Seconds of CPU, seconds", *(f"`{command}`" for command in results["released"])], rows)


def _distance(results):
    def at(round_trip):
        return lambda latencies: f"{median(latencies[round_trip]):.0f}"

    trips = results["handfast-serve"]
    return _by_system(results, {f"Median ms, at a round trip of {trip} ms": at(trip) for trip in trips})


def _replicas(results):
    rows = [
        [count, f"{reads_a_run(loads):.2f}", f"{median(load['rate'] for load in loads):.1f}"]
        for count, loads in results.items()
    ]
    return _table(["Verifiers", "Reads a run", "Runs a second"], rows)


def _year(results):
    def sizes(footprint):
        return "{memory_mb:.0f}, {disk_mb:.1f}".format_map(footprint)

    def row(number, month):
        pace = [f"{month[name]:.1f}" for name in ("rate", "cpu_ms", "archive_s")]
        return [number, *pace, sizes(month["before"]), sizes(month["after"])]

    heads = ["Month", "Runs a second", "CPU ms a run", "Seconds to archive", "NATS's memory, disk: MB before", "After"]
    return (
        _table(heads, [row(*month) for month in enumerate(results["months"], 1)])
        + f"\n\n{results['runs']:,} runs. NATS's MB of memory and disk at the end: {sizes(results['archived'])};"
        + f" never archived: {sizes(results['never_archived'])}."
        + f" The archives take {results['archive_mb']:.0f} MB, and {results['entries']:,} entries replay as one log."
    )


def _stored(results):
    def row(log, rounds):
        ready_s = median(one["ready_s"] for one in rounds)
        server_mb = max(one["peak_mb"]["nats-server"] for one in rounds)
        return [log, _rates(rounds), f"{median(pooled_latencies(rounds)):.1f}", f"{ready_s:.1f}", f"{server_mb:.0f}"]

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


_TABLES = {
    "speed": _speed,
    "kill": _kill,
    "hard-day": _hard_day,
    "outage": _outage,
    "commands": _commands,
    "distance": _distance,
    "replicas": _replicas,
    "stored": _stored,
    "in-flight": _in_flight,
    "replay": _replay,
    "memory": _memory,
    "year": _year,
}
