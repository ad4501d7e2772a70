"""Prometheus metrics. Their labels are names and codes from the log, which holds no values."""

import collections
from collections.abc import Iterable, Iterator, Sequence

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from handfast.contracts.outcomes import Outcome
from handfast.events.log.bodies import Acted, Checked, ReceiptSigned
from handfast.events.run import waits
from handfast.events.run.ledger import Applied
from handfast.events.run.state import Rejection, Run
from handfast.events.run.steps import Step
from handfast.services.host import Condition, Host
from handfast.services.lookout.gauges import gauges_of

_STEP_SECONDS = (0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900)
_WAITED_FOR = ("system", "scope", "record")


class Metrics:
    """Every process follows the whole log, so each one counts all runs, and not only those that it served."""

    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        self._counted: Host | None = None
        self._hosts: Sequence[tuple[Host, Condition]] = ()
        self._runs = Counter("handfast_runs", "Runs that got their receipt.", ["outcome"], registry=registry)
        self._steps = Counter("handfast_steps", "Steps that ended.", ["system", "outcome", "code"], registry=registry)
        self._verdicts = Counter("handfast_verdicts", "Record checks.", ["system", "verdict"], registry=registry)
        self._attempts = Counter("handfast_attempts", "Actions reported.", ["system", "status"], registry=registry)
        self._found = Counter("handfast_found_steps", "Steps that found a record.", ["system"], registry=registry)
        self._rejected = Counter("handfast_rejected_entries", "Entries that broke a rule.", registry=registry)
        self._step_time = Histogram(
            "handfast_step_duration_seconds",
            "From a step's first permit to its ending.",
            ["system"],
            buckets=_STEP_SECONDS,
            registry=registry,
        )
        for outcome in Outcome:  # `increase` misses the first count of a series that did not exist before.
            self._runs.labels(outcome)
        ProcessCollector(registry=registry)
        registry.register(self)

    def count(self, host: Host) -> None:
        """Count what this host sees from now on, unless another in this process is counted already."""
        if self._counted is None:
            self._counted = host
            host.node.follower.listeners.append(self._on_applied)

    def render(self, hosts: Sequence[tuple[Host, Condition]]) -> bytes:
        self._hosts = hosts
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        ready = GaugeMetricFamily("handfast_ready", "Whether the service can work.", labels=["service"])
        lag = GaugeMetricFamily("handfast_consumer_lag_entries", "Entries stored and not yet read.", labels=["service"])
        busy = GaugeMetricFamily("handfast_jobs_in_flight", "Jobs under way.", labels=["service"])
        jobs = CounterMetricFamily("handfast_jobs", "Attempts at a job.", labels=["service", "result"])
        for host, condition in self._hosts:
            for name, workers in host.workers.items():
                ready.add_metric([name], condition.problems.get(name, "starting") is None)
                busy.add_metric([name], sum(worker.in_flight for worker in workers))
                if condition.lag is not None:
                    lag.add_metric([name], condition.lag)
                for result in workers[0].results:
                    jobs.add_metric([name, result], sum(worker.results[result] for worker in workers))
            if host.notifier is not None:
                beat = host.notifier.last_heartbeat
                meaning = "When monitors were last told that they have every notice."
                yield GaugeMetricFamily(
                    "handfast_heartbeat_timestamp_seconds", meaning, beat.timestamp() if beat else 0
                )
        yield from (ready, lag, busy, jobs)
        yield from gauges_of([host.lookout for host, _ in self._hosts])
        if self._counted is not None:
            yield from _open_work(self._counted.node.ledger.live_runs)
            yield _waiting_steps(self._counted.node.ledger.live_runs, self._counted.config.settings.systems)

    def _on_applied(self, applied: Applied) -> None:
        event = applied.result
        if isinstance(event, Rejection):
            self._rejected.inc()
        elif isinstance(event.body, Acted):
            self._attempts.labels(event.address.system, event.body.status).inc()
        elif isinstance(event.body, Checked):
            self._verdicts.labels(event.address.system, event.body.verdict).inc()
        elif isinstance(event.body, ReceiptSigned):
            self._ended(applied.runs[0])

    def _ended(self, run: Run) -> None:
        assert run.statement is not None
        self._runs.labels(run.statement.predicate.outcome).inc()
        times = {event.digest: event.time for event in run.events}
        for step in run.steps.values():
            if step.ending is None or step.inherited:
                continue
            outcome, reason, digest = step.ending
            self._steps.labels(step.interface.system, outcome, reason.code if reason else "").inc()
            if step.found:
                self._found.labels(step.interface.system).inc()
            if (permit := step.attempts[0].permit) and digest in times:  # The two times may come from different clocks.
                seconds = max((times[digest] - permit.time).total_seconds(), 0)
                self._step_time.labels(step.interface.system).observe(seconds)


def _open_work(live: Sequence[Run]) -> Iterator[Metric]:
    opened = [run for run in live if not run.ended]
    steps = [step for run in live for step in run.steps.values()]
    overdue = [
        run
        for run in opened
        if any(alert.seq > run.events[-1].seq and alert.body.reason.code == "run.overdue" for alert in run.alerts)
    ]
    for name, meaning, count in (
        ("open_runs", "Runs with no receipt yet.", len(opened)),
        ("overdue_runs", "Runs reported overdue, which have not moved since.", len(overdue)),
        ("open_reconciliations", "Saves in doubt that nobody has settled.", sum(step.unresolved for step in steps)),
        ("waiting_approvals", "Steps that wait for a person.", sum(step.awaits_answer for step in steps)),
    ):
        yield GaugeMetricFamily(f"handfast_{name}", meaning, count)


def _waiting_steps(live: Sequence[Run], systems: Iterable[str]) -> Metric:
    counts = collections.Counter({(system, what): 0 for system in systems for what in _WAITED_FOR})
    steps = (step for run in live for step in run.watched.values())
    counts.update((step.interface.system, what) for step in steps if (what := _waited_for(step)))
    gauge = GaugeMetricFamily("handfast_waiting_steps", "Steps that wait out trouble.", labels=["system", "awaits"])
    for labels, count in counts.items():
        gauge.add_metric(labels, count)
    return gauge


def _waited_for(step: Step) -> str | None:
    if pause := waits.current(step):
        return "scope" if pause.is_for_scope else "system"
    return "record" if step.is_yet_to_appear else None
