import json
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from handfast import api
from handfast.operations.deployment.doctor.credentials import certificate_check
from handfast.operations.deployment.doctor.server import clock_check
from handfast.services.nats.jetstream import LOG_STREAM
from handfast.services.site.keyring import read_key
from tests.support import v1
from tests.support.deployment import eventually
from tests.support.flow import flow_intake
from tests.support.ports import free_port


async def checks_at(host, *parents):
    async with host.connect() as session:
        return {check.name: check for check in await api.diagnose(session, parents)}


def statuses(checks):
    return {name: check.status for name, check in checks.items()}


def test_a_sound_site_sees_the_hub_through_its_leaf_node(running):
    report = json.loads(running.clinic.cli("doctor", running.parent, "--json").stdout)
    checks = {check["name"]: check for check in report["checks"]}
    assert report["healthy"]
    assert checks.pop("clock")["status"] in ("ok", "unknown")  # A loaded machine can answer too slowly to tell.
    assert {name: check["status"] for name, check in checks.items()} == {
        **dict.fromkeys(["server", "fsync", "streams", "certificate", "trust", "disk", "services", "rights"], "ok"),
        **dict.fromkeys(["key executor", "key verifier", "read emr"], "ok"),
        **dict.fromkeys(["admission referral.intake", "admission referral.posting"], "warning"),  # They last a day.
    }
    assert "hub1 runs 2." in checks["server"]["detail"]


@pytest.mark.slow
async def test_it_finds_lax_fsync_a_missing_stream_and_an_edited_one(network):
    conf = network.hub[0].folder / "nats.conf"
    conf.write_text(conf.read_text().replace('"always"', '"2m"'))
    network.hub[0].start_server()
    for _ in range(2):  # The operator's login could have made the streams.
        checks = await checks_at(network.operator)
        assert "log.missing" in checks["streams"].detail
    assert (checks["fsync"].status, checks["key operator"].status) == ("failed", "unknown")

    async with network.operator.connect() as session:
        await api.create_streams(session)
    async with await network.operator.client() as client:
        config = (await client.jetstream().stream_info(LOG_STREAM)).config
        await client.jetstream().update_stream(config.evolve(subjects=config.subjects[1:]))
        assert "does not store hf.*.plan" in (await checks_at(network.operator))["streams"].detail
        await client.jetstream().update_stream(config.evolve(max_age=3600))
    printed = network.operator.cli("doctor", expect=1).stdout
    assert "failed   streams: The stream HANDFAST could lose entries, because of its max_age" in printed


async def test_it_says_unknown_for_what_it_cannot_see(network):
    checks = statuses(await checks_at(network.clinic, network.parent))  # No server runs, and EMR_URL is not set.
    assert checks["server"] == "failed"
    assert {checks[name] for name in ("fsync", "streams", "clock", "key executor", "admissions", "read emr")} == {
        "unknown"
    }


async def test_an_outside_servers_fsync_setting_is_unknown(deployment, nats_server):
    port, log = free_port(), deployment.folder / "nats.log"
    arguments = ["-js", "-sd", deployment.folder / "store", "-a", "127.0.0.1", "-p", str(port), "-l", log]
    deployment._processes.append(subprocess.Popen([nats_server, *arguments]))
    eventually(lambda: log.exists() and "Server is ready" in log.read_text())
    deployment.configure(nats=[f"nats://127.0.0.1:{port}"])
    async with deployment.connect() as session:
        await api.create_streams(session)
    checks = statuses(await checks_at(deployment))
    assert (checks["server"], checks["streams"], checks["fsync"]) == ("ok", "ok", "unknown")


async def test_it_judges_keys_admissions_and_reads_and_changes_nothing(clinic):
    assert statuses(await checks_at(clinic))["read emr"] == "unknown"  # It answers, and no bundle is known yet.
    clinic.readmit("intake", "posting", lasts=timedelta(days=20))
    await clinic.run()
    assert {check.status for name, check in (await checks_at(clinic)).items() if name != "clock"} == {"ok"}

    keys = clinic.data_dir / "keys"
    async with clinic.connect() as session:
        await api.revoke(session, clinic.admission_id("posting"))
        await api.retire_key(session, read_key(keys / "executor.pem").id)
        api.rotate_key(session, "receipt")
    (keys / "person.pem").chmod(0o644)
    (keys / "verifier.pem").write_bytes((keys / "admission.pem").read_bytes())
    clinic.billing.sql("alter table charges rename to old_charges")
    checks = await checks_at(clinic)
    assert {name: status for name, status in statuses(checks).items() if status != "ok"} == {
        "clock": "unknown",
        "key executor": "failed",
        "key verifier": "failed",
        "key receipt": "warning",
        "key person": "warning",
        "admission referral.posting": "failed",
        "read billing": "failed",
    }
    assert "no such table: charges" in checks["read billing"].detail
    assert (await checks_at(clinic))["streams"] == checks["streams"]  # It counts the entries.
    assert len(clinic.emr.saves_received) == 1


async def test_it_reads_for_a_flow_bundle_as_the_site_says(clinic):
    flow_intake(clinic)
    for table, status in (("referrals", "ok"), ("absent", "failed")):
        records = {"kind": "sql", "key": "id", "query": f"select * from {table}"}
        emr = {"read": {"database": "sqlite:///emr.db", "records": records}, "bundles": "intake"}
        clinic.configure(systems={"emr": emr})
        assert (await checks_at(clinic))["read emr"].status == status


async def test_it_judges_the_admissions_of_code(deployment):
    checks = await checks_at(deployment, v1.reviewed_claim(deployment))
    assert [name for name in checks if name.startswith("admission ")] == [
        "admission claims.build",
        "admission claims.check",
    ]
    assert "expires at" in checks["admission claims.build"].detail


async def test_a_system_that_is_down_fails_with_no_bundle_to_try(deployment):
    down = {"emr": {"url": f"http://127.0.0.1:{free_port()}"}, "billing": {"database": "sqlite:///absent.db"}}
    deployment.configure(systems={name: {"read": read} for name, read in down.items()})
    checks = await checks_at(deployment)
    assert (checks["read emr"].status, checks["read billing"].status) == ("failed", "failed")
    assert down["emr"]["url"] in checks["read emr"].remedy and "is running" in checks["read emr"].remedy
    assert "absent.db, which does not exist" in checks["read billing"].remedy


@pytest.mark.parametrize(
    ("theirs_s", "answered_s", "status"),
    [(0.05, 0.1, "ok"), (1.6, 0.1, "warning"), (-600, 0.1, "failed"), (600, 5, "failed"), (2.5, 5, "unknown")],
)
def test_a_clock_is_judged_only_as_closely_as_the_round_trip_allows(theirs_s, answered_s, status):
    now = datetime.now(UTC)
    assert clock_check(now, now + timedelta(seconds=theirs_s), now + timedelta(seconds=answered_s)).status == status


def test_a_certificate_near_its_end_is_a_warning(running):
    path, now = running.clinic.folder / "tls/cert.pem", datetime.now(UTC)
    found = [certificate_check(path, now + timedelta(days=days)).status for days in (0, 800, 830)]
    assert found == ["ok", "warning", "failed"]


async def test_it_tries_a_look_up_on_a_system_that_is_only_read(shop):
    shop.configure(systems={"shop": {"read": {"url": shop.app.url}, "bundles": ["account"]}})
    checks = await checks_at(shop, shop.parent)
    assert (checks["read shop"].status, [request.path for request in shop.app.requests]) == ("ok", ["/accounts"])
    assert "failed" not in statuses(checks).values()
