"""A hub and two sites of the release, with work open, are upgraded by the steps of docs/operator/upgrade.md."""

import asyncio
import json
from collections import Counter

import pytest

from handfast import api
from handfast.demo import apps
from tests.release.upgrading import STEPS, ReleasedNetwork
from tests.support.archives import whole_audit
from tests.support.deployment import Clinic
from tests.support.faults import Held, status_when, until

pytestmark = pytest.mark.slow

RESTART_NATS, DOCTOR = "systemctl restart handfast-nats", "handfast doctor"


@pytest.fixture
def network(tmp_path, nats_server, released):
    with ReleasedNetwork(tmp_path, released, overdue_after=2) as made:
        yield made.start()


def referral(network, name, mrn="00123", *options):
    params = Clinic.params(referral_no=name, mrn=mrn)
    return [
        "run",
        network.parent,
        f"--key={name}",
        "--json",
        *(f"--param={k}={v}" for k, v in params.items()),
        *options,
    ]


def run(network, name, *arguments, expect=0):
    """With whichever version the portal has."""
    return json.loads(network.portal.cli(*referral(network, name, *arguments), expect=expect).stdout)["run_id"]


def says(process, words):
    return until(lambda: words in process.output.read_text())


def overdue_for(service):
    return lambda status: any(alert.code == "run.overdue" and service in alert.cause for alert in status.alerts)


def failures(host):
    checks = json.loads(host.cli("doctor", "--json", expect=None).stdout)["checks"]
    return {check["name"]: check["detail"] for check in checks if check["status"] == "failed"}


async def test_open_work_is_neither_lost_nor_repeated_and_a_site_left_behind_says_so(network):
    (hub,), clinic, office, portal = network.hub, network.clinic, network.office, network.portal
    assert list(STEPS) == [1, 2, 3, 4, 5]

    # The release leaves work in every state.
    done = run(network, "done", "00123", "--run-dir=done")
    asking = run(network, "asking", "00123", "--approval-mode=each_item", expect=3)
    halted = run(network, "halted", "00127", expect=1)
    network.billing.behaviour = apps.lies
    doubt = run(network, "doubt", "00124", expect=1)
    network.billing.behaviour = apps.behaves

    await network.follow(1, network.operator)
    await network.follow(2, network.planner)
    assert "version 1" in await network.follow(3, hub)

    # A save is in flight as its site is stopped. Its run then goes from the new version to the old.
    saving = Held(network.emr)
    mixed = portal.start(*referral(network, "mixed", "00125"))
    await saving.reached()
    stopping = network.services[clinic]
    stopping.terminate()
    saving.release()
    await until(lambda: stopping.poll() is not None)
    await network.follow(3, clinic)
    assert await asyncio.to_thread(mixed.wait, 120) == 0, mixed.output.read_text()
    await network.follow(4, network.desk)

    # The office and the portal are missed, and the office has a save in flight when the log is upgraded.
    async with network.operator.connect() as operator, network.desk.connect() as desk, asyncio.timeout(600):
        saving = Held(network.billing)
        cut_off = await api.submit(desk, network.parent, Clinic.params(referral_no="cut-off", mrn="00126"))
        await saving.reached()
        await network.follow(5, network.operator, leaving_out=(DOCTOR,))
        await says(network.services[office], "log.unsafe_config")
        saving.release()
        assert "max_msgs" in failures(office)["streams"]
        assert "log.unsafe_config" in portal.cli(*referral(network, "later"), expect=2).stderr

        await network.follow(4, portal)
        waiting = portal.start(*referral(network, "later"))
        await until(lambda: network.emr.records(number="later"))
        (later,) = [status.run_id for status in await api.statuses(operator, last=1)]
        await status_when(operator, later, overdue_for("the verifier of billing"))
        assert list(failures(network.operator)) == ["service executor of billing", "service verifier of billing"]
        assert network.billing.records(reference="later") == []

        await network.follow(3, office)
        assert await asyncio.to_thread(waiting.wait, 120) == 0, waiting.output.read_text()
        assert (await api.wait(desk, cut_off)).outcome == "VERIFIED"

        assert run(network, "done") == done
        for step in (0, 1):
            status = await status_when(desk, asking, lambda status, step=step: status.steps[step].needs_approval)
            await api.approve(desk, asking, status.steps[step].name)
        assert (await api.wait(desk, asking)).outcome == "VERIFIED"
        network.emr.sql("insert into patients values ('P-7005', '00127')")
        network.billing.sql("insert into accounts (patient_id) values ('P-7005')")
        await api.reconcile(desk, doubt, "posting", "not_saved")
        for stopped in (halted, doubt):
            assert (await api.resume(desk, stopped, parent=network.parent)).outcome == "VERIFIED"

        # What the release wrote can now be archived, and its keys still find their runs.
        await asyncio.to_thread(network.operator.cli, "archive", "--older-than=0", "--out", network.folder / "archive")
        assert run(network, "done") == done
        run(network, "last")
        audit = await whole_audit(operator, network.folder / "archive", network.operator.trust)

    once = Counter(["done", "asking", "halted", "doubt", "mixed", "cut-off", "later", "last"])
    assert Counter(record["number"] for record in network.emr.records()) == once
    assert Counter(record["reference"] for record in network.billing.records()) == once
    assert Counter(save["number"] for save in network.emr.saves_received) == once
    assert Counter(save["reference"] for save in network.billing.saves_received) == once + Counter(["doubt"])
    assert (audit.open_runs, audit.unresolved_runs) == (0, 0)
    assert api.verify(portal.folder / "done/receipt.json", portal.trust).predicate.run_id == done


async def test_rights_that_were_not_made_again_are_named_and_cost_only_time(network):
    (hub,), clinic, operator = network.hub, network.clinic, network.operator
    await network.follow(4, operator)
    await network.follow(2, network.planner)

    await network.follow(3, hub, leaving_out=(RESTART_NATS, DOCTOR))
    assert "hub1:admission" in failures(hub)["rights"]
    assert "nats.old_rights" in operator.cli("streams", expect=2).stderr
    run(network, "before")  # The release's hosts still write, so the log is as it was.

    await network.do(RESTART_NATS, hub)
    await network.follow(3, network.office)
    await network.follow(3, clinic, leaving_out=(RESTART_NATS, DOCTOR))
    await network.follow(5, operator)
    await says(network.services[clinic], "handfast topology")
    assert "clinic:executor" in failures(clinic)["rights"]
    assert failures(network.office) == {}

    async with network.desk.connect() as desk, asyncio.timeout(300):
        after = await api.submit(desk, network.parent, Clinic.params(referral_no="after"))
        await status_when(desk, after, overdue_for("the executor of emr"))
        await network.do(RESTART_NATS, clinic)
        assert (await api.wait(desk, after)).outcome == "VERIFIED"
    assert [save["number"] for save in network.emr.saves_received] == ["before", "after"]
