"""One OpenTelemetry trace for each run. Its id is the run's, so no context has to travel between services."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from handfast.contracts.encoding import sha256
from handfast.contracts.outcomes import Outcome
from handfast.contracts.process.items import child_of
from handfast.contracts.refusal import Refusal
from handfast.events.log.bodies import ReceiptSigned
from handfast.events.log.signing import Event
from handfast.events.run.ledger import Applied
from handfast.services.runtime.worker import JobId

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")

logger = logging.getLogger("handfast")


def tracing_of(service: str) -> "Tracing | None":
    """None unless the standard variables name a collector."""
    if not any(map(os.environ.get, _ENDPOINTS)):
        return None
    try:
        return Tracing(service)
    except ImportError:
        logger.warning("No traces are sent from %s. Install handfast[opentelemetry].", service)
        return None


class Tracing:
    def __init__(self, service: str) -> None:
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
        from opentelemetry.sdk.trace.id_generator import RandomIdGenerator

        class Ids(RandomIdGenerator):
            root_of = ""  # The run whose root span is being started.

            def generate_trace_id(self) -> int:
                return int(self.root_of, 16) if self.root_of else super().generate_trace_id()

            def generate_span_id(self) -> int:
                return _root_span_id(self.root_of) if self.root_of else super().generate_span_id()

        self._api = trace
        self._ids = Ids()
        resource = Resource.create({"service.name": f"handfast-{service}"})
        self._provider = TracerProvider(resource=resource, id_generator=self._ids, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(timeout=3)))
        self._tracer = self._provider.get_tracer("handfast")

    @contextmanager
    def around(self, job: JobId) -> Iterator[None]:
        """A span for one attempt. It is never made current: an instrumented HTTP client would add URLs."""
        if job.run_id is None:
            yield
            return
        api = self._api
        root = api.SpanContext(int(job.run_id, 16), _root_span_id(job.run_id), True, api.TraceFlags(1))
        parent = api.set_span_in_context(api.NonRecordingSpan(root))
        # Collectors group spans by name, so an item's position and an attempt's number are left to the attribute.
        name = " ".join(map(child_of, job.name.split()[:2]))
        attributes = {"handfast.run_id": job.run_id, "handfast.job": job.name}
        span = self._tracer.start_span(name, parent, attributes=attributes)
        try:
            yield
        except Exception as error:  # Its message may quote a record.
            span.set_status(api.StatusCode.ERROR, error.code if isinstance(error, Refusal) else type(error).__name__)
            raise
        finally:
            span.end()

    def close_runs(self, applied: Applied) -> None:
        """Send a run's root span once its receipt is in the log."""
        event = applied.result
        if not (isinstance(event, Event) and isinstance(event.body, ReceiptSigned)):
            return
        run = applied.runs[0]
        assert run.statement is not None
        outcome = run.statement.predicate.outcome
        attributes: dict[str, Any] = {"handfast.run_id": run.id, "handfast.outcome": outcome.value}
        self._ids.root_of = run.id
        try:
            no_parent = self._api.set_span_in_context(self._api.INVALID_SPAN)
            started = _nanoseconds(run.request.time)
            span = self._tracer.start_span(run.plan.parent.name, no_parent, attributes=attributes, start_time=started)
        finally:
            self._ids.root_of = ""
        if outcome != Outcome.VERIFIED:
            span.set_status(self._api.StatusCode.ERROR, run.stopping.code if run.stopping else outcome.value)
        span.end(_nanoseconds(event.time))

    def shutdown(self) -> None:
        self._provider.shutdown()


def _root_span_id(run_id: str) -> int:
    return int(sha256(f"root-span\0{run_id}".encode())[:16], 16)


def _nanoseconds(moment: datetime) -> int:
    return round(moment.timestamp() * 1e6) * 1000
