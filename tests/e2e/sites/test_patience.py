"""Waits, attempts and outputs cross a hub with only the rights and streams that were generated."""

import asyncio
from contextlib import suppress

import pytest
from nats.js.errors import NotFoundError

from handfast import api
from handfast.demo import apps
from handfast.services.nats.jetstream import LOG_STREAM
from tests.support.deployment import Clinic
from tests.support.network import Network

pytestmark = pytest.mark.slow

SPEC = """
schema_version: handfast.process-contract/v1
name: job
children:
  - {name: intake, bundle: intake, envelope: admissions/intake.json}
  - {name: posting, bundle: posting, envelope: admissions/posting.json}
handoffs: [intake.patient_id=posting.patient_id]
outputs: [intake.referral_id]
"""


async def until_logged(network, subject):
    async with await network.operator.client() as client, asyncio.timeout(90):
        while True:
            with suppress(NotFoundError):
                return await client.jetstream().get_last_msg(LOG_STREAM, subject)
            await asyncio.sleep(0.1)


async def test_a_sites_patience_reaches_its_verifier_and_its_executor(tmp_path, nats_server):
    with Network(tmp_path) as network:
        network.topology["sites"]["clinic"]["settings"] = {"patience": 200}
        network.topology["sites"]["office"]["systems"]["billing"]["patience"] = 200
        await network.lay_out().start_servers()
        network.serve()
        (network.author / "job.yaml").write_text(SPEC)
        api.process_from_spec(network.author / "job.yaml", parent := network.author / "job")
        for app in (network.emr, network.billing):
            app.__exit__()

        async with network.portal.connect() as portal:
            ids = [await api.submit(portal, parent, Clinic.params(mrn=mrn)) for mrn, _ in apps.PATIENTS]
            await until_logged(network, "hf.emr.wait.*.*")  # The verifier's: it reads the EMR by HTTP.
            with apps.emr(network.clinic.folder, network.emr.server_port) as emr:
                await until_logged(network, "hf.billing.wait.*.*")  # The executor's: billing is read by SQL.
                with apps.billing(network.office.folder, network.billing.server_port) as billing:
                    ended = [await api.wait(portal, run_id) for run_id in ids]

        assert {status.outcome for status in ended} == {"VERIFIED"}
        given = sorted(int(value) for status in ended for value in status.outputs.values())
        assert given == [record["id"] for record in emr.records()]
        assert len(billing.records()) == len(billing.saves_received) == len(ids)
        assert (await network.audit()).holds
