"""The documented example, against a FHIR server and an ERP that we did not write."""

import json
import re
import shlex
import shutil
import sqlite3
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import httpx
import pytest

from tests.support import outside
from tests.support.checks import ids, read, refused
from tests.support.deployment import Deployment

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

EXAMPLE = Path(__file__).parents[2] / "docs/examples/fhir-to-tryton"
INVOICED = """
select party.code, line.description, line.quantity, line.unit_price
from account_invoice invoice join party_party party on party.id = invoice.party
left join account_invoice_line line on line.invoice = invoice.id where invoice.reference = ? order by line.description
"""


@pytest.fixture(scope="module")
def fhir():
    with outside.medplum() as url, httpx.Client(base_url=url, trust_env=False, timeout=120) as client:
        client.url = url
        for patient_id, mrn in [("7001", "00123"), ("7002", "123"), ("7999", "00999")]:
            identifiers = [
                {"system": "urn:example:insurer", "value": "00123"},
                {"system": "urn:example:mrn", "value": mrn},
            ]
            patient = {"resourceType": "Patient", "id": patient_id, "identifier": identifiers}
            client.put(f"/Patient/{patient_id}", json=patient).raise_for_status()
        yield client


def documented_commands():
    script = re.search(r"```sh\n(.*?)```", (EXAMPLE / "README.md").read_text(), re.DOTALL)[1]
    return [shlex.split(command) for command in re.split(r"(?m)^handfast ", script.replace("\\\n", " "))[1:]]


def test_an_order_in_fhir_becomes_an_invoice_in_tryton(fhir, tmp_path, nats_server):
    def invoiced(reference):
        with closing(sqlite3.connect(tmp_path / "billing.sqlite")) as db:
            return [(*row[:-1], Decimal(row[-1].decode())) for row in db.execute(INVOICED, [reference])]

    def ordered(number):
        entries = fhir.get("/ServiceRequest", params={"identifier": number}).json().get("entry", [])
        return [entry["resource"]["subject"]["reference"] for entry in entries]

    def changed(run, *replacements):
        text = shlex.join(run)
        for old, new in replacements:
            text = text.replace(old, new)
        steps = json.loads(deployment.cli(*shlex.split(text), "--json", expect=1).stdout)["steps"]
        return [step["code"] or step["outcome"] for step in steps]

    with outside.tryton(tmp_path) as tryton, Deployment(shutil.copytree(EXAMPLE, tmp_path / "copy")) as deployment:
        deployment.env |= {
            "FHIR_URL": fhir.url,
            "TRYTON_URL": tryton,
            "TRYTON_PASSWORD": outside.TRYTON_PASSWORD,
            "TRYTON_DATABASE": f"sqlite:///{tmp_path}/billing.sqlite",
        }
        for command in documented_commands():
            deployment.cli(*command)
        lines = [("Patient/7001", "Consultation", 1, Decimal("125.10")), ("Patient/7001", "X-ray", 2, Decimal("40.05"))]
        assert (ordered("SR-1"), invoiced("SR-1")) == (["Patient/7001"], lines)

        run = documented_commands()[-1]
        assert changed(run) == ["baseline.already_there", "NOT_STARTED"]
        (entry,) = fhir.get("/ServiceRequest", params={"identifier": "SR-1"}).json()["entry"]
        fhir.delete(f"/ServiceRequest/{entry['resource']['id']}").raise_for_status()
        assert changed(run) == ["VERIFIED", "baseline.already_there"]  # Tryton itself would have taken it again.
        assert invoiced("SR-1") == lines

        # Tryton rejects a price of too many digits, and says so with HTTP 200.
        assert changed(run, ("SR-1", "SR-2"), ("125.10", "125.123456")) == ["VERIFIED", "check.missing"]
        assert invoiced("SR-2") == []


async def test_a_search_that_the_server_cuts_short_is_indeterminate(fhir):
    assert sorted(ids(await read("{kind: fhir, resource: Patient}", url=fhir.url))) == ["7001", "7002", "7999"]
    with refused("read.truncated"):
        await read("{kind: fhir, resource: Patient, params: {_count: 2}}", url=fhir.url)


async def test_a_comma_in_a_value_does_not_find_two_patients(fhir):
    search = '{kind: fhir, resource: Patient, params: {_id: "{id}"}}'
    assert ids(await read(search, {"id": "7001"}, url=fhir.url)) == ["7001"]
    assert await read(search, {"id": "7001,7002"}, url=fhir.url) == []


async def test_graphql_on_a_real_server(fhir):
    spec = """{kind: graphql, key: id, path: /$graphql, records: PatientList, variables: {id: "{id}"},
               query: "query($id: String) { PatientList(_id: $id) { id } }"}"""
    assert ids(await read(spec, {"id": "7002"}, url=fhir.url)) == ["7002"]
    with refused("read.failed"):
        await read(spec.replace("{ id }", "{ id nonsense }"), {"id": "7002"}, url=fhir.url)
