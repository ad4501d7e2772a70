"""A host whose trust.json comes late signs nothing from its wrong view."""

import asyncio
import shutil

import pytest
import yaml

from handfast import api
from tests.support.faults import status_when, until
from tests.support.restores import entries


def with_todays_trust(clinic):
    """Another host's config, with its own copy of trust.json and of the service's key, and no operator's."""
    shutil.copy(clinic.trust, clinic.folder / "late.json")
    settings = yaml.safe_load(clinic.config.read_text()) | {"trust": "late.json", "keys": {"operator": "absent.pem"}}
    return clinic.write("late.yaml", yaml.safe_dump(settings))


async def test_a_new_persons_answer_stops_a_late_receipt_service_until_it_has_the_file(clinic):
    config = with_todays_trust(clinic)
    clinic.serve("admission", "executor", "verifier")
    late = clinic.serve("receipt", "--config", config)
    async with clinic.connect() as session:
        api.add_person(session, "colleague", key := clinic.folder / "colleague.pem")
        run_id = (await api.run(session, clinic.parent, clinic.params(), approval_mode="each_item")).run_id
        await api.approve(session, run_id, "intake", person=key)
        await status_when(session, run_id, lambda status: status.steps[1].needs_approval)
        await api.approve(session, run_id, "posting", person=key)
        await status_when(session, run_id, lambda status: status.steps[1].outcome)
        await until(lambda: "log.trust_behind" in late.output.read_text())
        assert "trust.json" in clinic.cli("status", run_id, "--config", config, expect=2).stderr
        assert (await api.status(session, run_id)).outcome is None

        shutil.copy(clinic.trust, clinic.folder / "late.json")
        assert (await api.wait(session, run_id)).outcome == "VERIFIED"
    assert not any(".alert." in line["subject"] for line in await clinic.export())


async def test_a_rotated_key_is_announced_by_the_key_that_it_replaces(clinic):
    await clinic.run(mrn="00124")
    late = clinic.serve("admission", "verifier", "receipt", "--config", with_todays_trust(clinic))
    clinic.configure(keys={"operator": "absent.pem"})
    async with clinic.connect() as session:
        api.rotate_key(session, "executor")
        api.finish_rotation(session, "executor")
    clinic.serve("executor")
    await until(lambda: "log.trust_behind" in late.output.read_text())
    running = asyncio.create_task(clinic.run())
    shutil.copy(clinic.trust, clinic.folder / "late.json")
    assert (await running).outcome == "VERIFIED"
    await clinic.export()


async def test_a_key_that_no_service_trusts_yet_is_kept_from_spoiling_its_slot(clinic):
    clinic.cli("streams")
    clinic.serve("--config", with_todays_trust(clinic))
    clinic.configure(keys={"operator": "absent.pem"})
    async with clinic.connect() as session:
        api.add_person(session, "colleague", key := clinic.folder / "colleague.pem")
        run_id = (await api.run(session, clinic.parent, clinic.params(), approval_mode="each_item")).run_id
        before = await entries(clinic)
        with pytest.raises(api.Refusal, match="No running service trusts"):
            await api.approve(session, run_id, "intake", person=key)
        assert await entries(clinic) == before
        shutil.copy(clinic.trust, clinic.folder / "late.json")
        await api.approve(session, run_id, "intake", person=key)
        await status_when(session, run_id, lambda status: status.steps[0].outcome == "VERIFIED")
    await clinic.export()


async def test_on_one_machine_a_new_person_can_answer_with_no_service_running(clinic):
    await clinic.run(mrn="00124")
    clinic.cli("keys", "add-person", "colleague", "--out", "colleague.pem")
    async with clinic.connect() as session:
        run_id = await api.submit(session, clinic.parent, clinic.params())
        await api.cancel(session, run_id, person=clinic.folder / "colleague.pem")
    assert "every key" in clinic.cli("keys", "announce").stdout
    await clinic.export()
