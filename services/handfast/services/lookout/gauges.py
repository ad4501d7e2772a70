"""What a process's lookouts see, as Prometheus metrics."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from prometheus_client.core import GaugeMetricFamily, Metric

from handfast.events.views.troubles import KINDS
from handfast.services.lookout.lookout import Lookout


def gauges_of(lookouts: Sequence[Lookout]) -> Iterator[Metric]:
    troubles = [trouble for lookout in lookouts for trouble in lookout.troubles]
    seen = {(code, ""): 0 for code in KINDS} | {trouble.name: 1 for trouble in troubles}
    yield _gauge("trouble", "1 for each trouble that this process knows of.", ["code", "about"], seen)

    room = next((lookout.gauge.room for lookout in lookouts if lookout.gauge.room), None)
    yield _gauge("log_capacity_bytes", "The log's tightest limit or disk.", [], {(): room.size} if room else {})
    yield _gauge("log_free_bytes", "What is left of that.", [], {(): max(room.left, 0)} if room else {})

    certificates = (certificate for lookout in lookouts for certificate in lookout.every_certificate())
    soonest_last = sorted(certificates, key=lambda certificate: certificate.expires_at, reverse=True)
    ends = {(certificate.name,): certificate.expires_at.timestamp() for certificate in soonest_last}
    yield _gauge("certificate_expiry_timestamp_seconds", "When a certificate expires.", ["certificate"], ends)

    up = {(system,): 1 for lookout in lookouts for calls in lookout.calls for system in calls.failures}
    up |= {(trouble.about,): 0 for trouble in troubles if trouble.code == "system.down"}
    yield _gauge("system_up", "Whether a system that was called lately answered.", ["system"], up)

    live = Counter({name: 0 for lookout in lookouts for name in lookout.needed})
    live.update(heard[:2] for lookout in lookouts for heard in lookout.presence.live() if not heard.beat.problem)
    yield _gauge("live_services", "Replicas that are heard and can work.", ["service", "system"], live)


def _gauge(name: str, meaning: str, labels: list[str], values: Mapping[Any, float]) -> Metric:
    gauge = GaugeMetricFamily(f"handfast_{name}", meaning, labels=labels)
    for named, value in values.items():
        gauge.add_metric(named, value)
    return gauge
