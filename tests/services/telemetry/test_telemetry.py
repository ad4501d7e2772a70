"""Health, metrics, logs and traces of real services, and that no value reaches any of them."""

import asyncio
import base64
import json
import re
import subprocess
from pathlib import Path

import httpx
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from handfast import api
from handfast.services.runtime.worker import background
from handfast.services.site.config import SERVICES
from tests.support.faults import jetstream, until
from tests.support.monitors import receiver, stored_notices
from tests.support.ports import free_port
from tests.support.web import Reply

DEPLOY = Path(__file__).parents[3] / "deploy"
MARKER = "Zq7MarkerValue9Xk"


def spellings(text):
    """As it is, in hex, and in base64 at each of the three alignments."""
    data = text.encode()
    shifted = (base64.b64encode(b" " * shift + data)[4:-4] for shift in range(3))
    return [data, data.lower(), data.hex().encode(), *shifted]


def samples(text):
    families = text_string_to_metric_families(text)
    return {(item.name, *item.labels.values()): item.value for family in families for item in family.samples}


async def test_a_marker_in_every_kind_of_value_is_in_nothing_that_is_stored_sent_or_printed(clinic):
    mrn, patient_id = f"mrn-{MARKER}", f"id-{MARKER}"
    clinic.emr.sql("insert into patients values (?, ?)", patient_id, mrn)
    clinic.billing.sql("insert into accounts (patient_id) values (?)", patient_id)
    clinic.edit("posting", "settle: 1", "settle: 0")
    port, log = free_port(), clinic.folder / "log.jsonl"

    def refuses(commit):
        clinic.billing.save({"patient_id": patient_id, "reference": f"record-{MARKER}", "amount": "1"})
        return 500, f"error-{MARKER}"

    with receiver() as collector:
        clinic.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = collector.url
        serve = clinic.serve("--listen", f"127.0.0.1:{port}", "--log-level", "info")
        async with clinic.connect() as session:
            marked = clinic.params(mrn=mrn, reason=f"reason-{MARKER}")
            verified = await api.run(session, clinic.parent, marked, key=f"key-{MARKER}")
            await api.run(session, clinic.parent, marked | {"mrn": f"nobody-{MARKER}"})
            clinic.billing.behaviour = refuses
            doubted = await api.run(session, clinic.parent, marked | {"referral_no": f"number-{MARKER}"})
            await api.export(session, log)  # The services have now read all of it.
            metrics = httpx.get(f"http://127.0.0.1:{port}/metrics").text
            await api.reconcile(session, doubted.run_id, "posting", "handled_outside", note=f"note-{MARKER}")
            evidence = (await api.evidence(session, doubted.run_id, "posting")).model_dump_json()
            await api.export(session, log)
            async with asyncio.timeout(60):
                while not any(".resolution." in message.subject for message in await stored_notices(clinic)):
                    await asyncio.sleep(0.05)
            notices = b"".join(message.data for message in await stored_notices(clinic))
        serve.terminate()
        assert await asyncio.to_thread(serve.wait, 60) == 0
    audit = await api.replay(log, clinic.trust, explain=doubted.run_id, report=clinic.folder / "report.html")

    # The marker did travel, and every channel did carry these runs.
    assert [f"{kind}-{MARKER}" in evidence for kind in ("id", "number", "error", "note")] == [True] * 4
    assert clinic.emr.records(patient_id=patient_id)[0]["reason"] == f"reason-{MARKER}"
    assert audit.holds
    assert doubted.run_id.encode() in notices
    counted = samples(metrics)
    assert [counted["handfast_runs_total", name] for name in ("VERIFIED", "HALTED", "RECONCILIATION_REQUIRED")] == [
        1
    ] * 3
    assert [counted["handfast_verdicts_total", "billing", name] for name in ("confirmed", "refuted")] == [1, 1]
    assert counted["handfast_step_duration_seconds_count", "billing"] == 2
    assert counted["handfast_open_reconciliations",] == 1
    assert [counted["handfast_consumer_lag_entries", name] for name in SERVICES] == [0] * 4
    assert set(re.findall(r"handfast_\w+", (DEPLOY / "alerts.yaml").read_text())) <= {name for name, *_ in counted}
    subprocess.run(["promtool", "check", "metrics"], input=metrics.encode(), check=True)

    lines = [json.loads(line) for line in serve.output.read_text().splitlines() if not line.startswith("ready")]
    assert {line["service"] for line in lines if line.get("run_id") == verified.run_id} == set(SERVICES)

    spans = [
        (next(item.value.string_value for item in group.resource.attributes if item.key == "service.name"), span)
        for _, body in collector.posts
        for group in ExportTraceServiceRequest.FromString(body).resource_spans
        for span in group.scope_spans[0].spans
        if span.trace_id.hex() == verified.run_id
    ]
    (root,) = [span for _, span in spans if not span.parent_span_id]
    assert {name for name, span in spans if span.parent_span_id == root.span_id} == {f"handfast-{s}" for s in SERVICES}

    files = [*clinic.data_dir.rglob("*"), log, clinic.folder / "report.html", serve.output]
    places = {str(path): path.read_bytes() + bytes(path) for path in files if path.is_file()}
    places |= {"notices": notices, "metrics": metrics.encode(), "timeline": repr(audit).encode()}
    places |= {"traces": b"".join(body for _, body in collector.posts)}
    assert any(b"handfast.check.v1" in data for name, data in places.items() if name.endswith(".blk"))
    assert [name for name, data in places.items() if any(form in data for form in spellings(MARKER))] == []


async def test_waits_attempts_finds_and_skips_are_counted_and_a_wait_is_no_notice(shop):
    shop.configure(patience=60)
    shop.app.save("customers", {"email": "kim@example.org", "name": "Kim", "account": 1})
    shop.app.meddle, port = lambda request: Reply({}, 503), free_port()

    def counted():
        return samples(httpx.get(f"http://127.0.0.1:{port}/metrics").text)

    with receiver() as collector:
        shop.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = collector.url
        serve = shop.serve("--listen", f"127.0.0.1:{port}")
        async with shop.connect() as session:
            run_id = await api.submit(session, shop.parent, shop.params(billable=False))
            await until(lambda: counted()["handfast_waiting_steps", "system", "shop"] == 1)
            shop.app.answer_saves("lines", Reply({}, 429))
            assert (await api.wait(session, run_id)).outcome == "VERIFIED"
            await until(lambda: counted()["handfast_runs_total", "VERIFIED"] == 1)
            final, notices = counted(), await stored_notices(shop)
        serve.terminate()
        await asyncio.to_thread(serve.wait, 60)

    assert final["handfast_waiting_steps", "system", "shop"] == 0
    assert [final["handfast_attempts_total", status, "shop"] for status in ("busy", "replied")] == [1, 2]
    assert final["handfast_found_steps_total", "shop"] == 2
    assert sum(count for key, count in final.items() if key[0] == "handfast_steps_total" and "SKIPPED" in key) == 1
    assert {notice.subject.split(".")[2] for notice in notices} <= {"heartbeat", "expiry"}
    jobs = {
        item.value.string_value: span.name
        for _, body in collector.posts
        for group in ExportTraceServiceRequest.FromString(body).resource_spans
        for span in group.scope_spans[0].spans
        for item in span.attributes
        if item.key == "handfast.job"
    }
    assert [jobs[job] for job in ("act reserve:1", "act reserve:1 2", "act reserve:2")] == ["act reserve"] * 3


async def test_readiness_follows_the_log_and_health_does_not(deployment):
    address, ready = f"127.0.0.1:{free_port()}", asyncio.Event()
    async with (
        deployment.connect() as session,
        background(api.serve(session, ["admission"], listen=address, on_ready=ready.set)),
        httpx.AsyncClient(base_url=f"http://{address}") as http,
    ):
        await until(ready.is_set)
        assert (await http.get("/readyz")).json() == {"ready": True, "services": {"admission": "ready"}}
        for taken in (address, "9464"):
            with pytest.raises(api.Refusal, match=r"serve\.listen"):
                await api.serve(session, ["receipt"], listen=taken)

        async with jetstream(deployment) as js:
            await js.update_stream((await js.stream_info("HANDFAST")).config.evolve(max_msgs=1000))
        answer = await http.get("/readyz")
        assert (answer.status_code, answer.json()["services"]) == (503, {"admission": "log.unsafe_config"})
        assert samples((await http.get("/metrics")).text)["handfast_ready", "admission"] == 0
        assert (await http.get("/healthz")).status_code == 200


def test_the_alert_rules_are_sound_and_fire():
    subprocess.run(["promtool", "check", "rules", "--lint-fatal", DEPLOY / "alerts.yaml"], check=True)
    subprocess.run(["promtool", "test", "rules", Path(__file__).with_name("alerts_test.yaml")], check=True)
