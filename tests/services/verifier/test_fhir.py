"""FHIR searches, mostly against HL7's own example files."""

import json

import pytest

from handfast.contracts.values.records import field
from tests.support.checks import capability, ids, judged, read, refused
from tests.support.web import Reply


@pytest.fixture
def example(vectors, web):
    return lambda name: (
        (vectors / f"fhir-r4/{name}.json").read_bytes().replace(b"https://example.com", web.url.encode())
    )


def search(resource, params="{}"):
    return f"{{kind: fhir, resource: {resource}, params: {params}}}"


def found(*resources, total=None):
    """A searchset around resources' own bytes, so that no number in them is respelled."""
    entries = b",".join(b'{"resource": %b}' % resource for resource in resources)
    count = b"" if total is None else b'"total": %d, ' % total
    return b'{"resourceType": "Bundle", "type": "searchset", %b"entry": [%b]}' % (count, entries)


def request(id):
    return json.dumps({"resourceType": "MedicationRequest", "id": id, "subject": {"reference": "Patient/347"}}).encode()


def creating(resource, effect, params="{}"):
    effects = f"effects: {{it: {{read: found, change: created, {effect}}}}}"
    return capability(f"params: {params}\nreads: {{found: {search(resource)}}}\n{effects}")


async def test_a_value_cannot_widen_a_search(web):
    web.replies(found(total=0))
    assert await read(search("Patient", '{identifier: "urn:mrn|{mrn}"}'), {"mrn": "1,2|$\\"}, url=web.url) == []
    assert web.requests[0].query == {"identifier": r"urn:mrn|1\,2\|\$\\"}
    assert web.requests[0].headers["Prefer"] == "handling=strict"


async def test_only_matches_count_and_a_second_one_on_page_two_refutes(web, example):
    web.replies(example("Bundle-bundle-example"), found(request("2"), request("3"), total=3))
    records = await read(search("MedicationRequest"), url=f"{web.url}/base")
    assert ids(records) == ["3123", "2", "3"]
    assert web.requests[1].query["page"] == "2"
    declared = creating("MedicationRequest", "match: {subject.reference: Patient/347}")
    assert judged(declared, {}, {}, {"found": records[:1]}).verdict == "confirmed"
    assert judged(declared, {}, {}, {"found": records}).reason.code == "check.duplicate"


@pytest.mark.parametrize(("second_page", "code"), [(["2"], "read.truncated"), (["3123", "2"], "read.repeated_record")])
async def test_pages_that_fall_short_or_repeat(web, example, second_page, code):
    web.replies(example("Bundle-bundle-example"), found(*map(request, second_page)))
    with refused(code):
        await read(search("MedicationRequest"), url=web.url)


async def test_a_next_link_to_another_server_is_not_followed(web, example, elsewhere):
    web.replies(example("Bundle-bundle-example").replace(web.url.encode(), elsewhere.url.encode()))
    with refused("read.foreign_link"):
        await read(search("MedicationRequest"), url=web.url)


async def test_a_warning_is_not_a_record(web, example):
    web.replies(example("Bundle-bundle-search-warning"))
    assert await read(search("Observation"), url=web.url) == []


async def test_a_failed_search_is_not_an_empty_one(web, example):
    failure = example("OperationOutcome-searchfail")
    for reply, code in [
        (Reply(failure, 400), "read.failed"),
        (failure, "read.malformed"),
        (found(failure, total=0), "read.truncated"),
        (example("Bundle-bundle-search-warning").replace(b"not-found", b"too-costly"), "read.truncated"),
    ]:
        web.replies(reply)
        with refused(code):
            await read(search("Observation"), url=web.url)


async def test_decimals_that_a_float_cannot_keep(web, example):
    web.replies(found(example("Observation-decimal")))
    records = await read(search("Observation"), url=web.url)
    assert field(records[0], "component.valueQuantity.value") == [
        *("1.0", "1.00", "1.0", "1E-22", "1000000000000000000"),
        *("1.000000000000000000E-245", "-1.000000000000000000E+245"),
    ]
    for at, amount, verdict in [
        (1, "1", "confirmed"),
        (3, "0." + "0" * 21 + "1", "confirmed"),
        (4, "1000000000000000001", "refuted"),
        (5, "0", "refuted"),
    ]:
        effect = f'match: {{id: decimal}}, expect: {{component.{at}.valueQuantity.value: "{{amount}}"}}'
        declared = creating("Observation", effect, "{amount: decimal}")
        assert judged(declared, {"amount": amount}, {}, {"found": records}).verdict == verdict


async def test_a_charge_is_checked_by_paths_and_types(web, example):
    web.replies(found(example("ChargeItem-example"), total=1))
    after = {"found": await read(search("ChargeItem"), url=web.url)}
    effect = """match: {identifier.value: "654321"}, facts: {patient: subject.reference},
      expect: {subject.reference: Patient/example, priceOverride.value: "{price}", enteredDate: "{at}"}"""
    declared = creating("ChargeItem", effect, "{price: decimal, at: datetime}")
    params = {"price": "40.00", "at": "2017-01-25T22:55:04Z"}
    assert judged(declared, params, {}, after).facts["patient"].text == "Patient/example"
    assert judged(declared, params | {"at": "2017-01-25T23:55:04Z"}, {}, after).verdict == "refuted"


@pytest.mark.parametrize(
    ("expect", "verdict"),
    [
        ('"name[use=official].family": Chalmers', "confirmed"),
        ('"name[use=official].family": Windsor', "refuted"),
        ("name.family: Chalmers", "indeterminate"),
    ],
)
async def test_one_of_a_patients_names_must_be_picked(web, example, expect, verdict):
    web.replies(found(example("Patient-example")))
    declared = creating("Patient", f"match: {{identifier.value: 12345}}, expect: {{{expect}}}")
    assert judged(declared, {}, {}, {"found": await read(search("Patient"), url=web.url)}).verdict == verdict
