"""A FHIR server may ignore what it was asked to search by."""

import pytest

from tests.support.checks import refused
from tests.support.http_reads import found

SEARCH = '{kind: fhir, resource: Observation, params: {subject: "Patient/{id}", _count: 50, "code:text": a b}}'
MATCH = {"resource": {"resourceType": "Observation", "id": "1"}, "search": {"mode": "match"}}


def bundle(query=None, warning=None, **more):
    outcome = {"resourceType": "OperationOutcome", "issue": [{"severity": "warning", "code": warning}]}
    return {
        "resourceType": "Bundle",
        "type": "searchset",
        "id": "b",
        "meta": {"lastUpdated": "2026-03-04T00:00:00Z"},
        "link": [] if query is None else [{"relation": "self", "url": f"https://example.org/Observation{query}"}],
        "entry": [MATCH, *([{"resource": outcome}] if warning else [])],
    } | more


@pytest.mark.parametrize(
    "reply",
    [
        bundle("?code:text=a", "not-supported"),
        bundle(warning="not-supported"),
        bundle("?code:text=a"),
        bundle("?code:text=a&subject="),
        bundle("?code=a&subject=Patient/7"),
        bundle("?code:text=a&subject=Patient/77"),
        bundle(""),
    ],
    ids=range(7),
)
async def test_a_search_that_was_not_applied_is_no_result(web, reply):
    web.replies(reply)
    with refused("read.unfiltered"):
        await found(web, SEARCH, id="7")


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    "reply",
    [
        bundle(),
        bundle("?code%3Atext=a+b&subject=Patient%2F7&_sort=_id", "informational"),
        bundle("?code:text=a&subject:Patient=7"),
        bundle("?code:text=a&patient=7"),
        bundle("?_getpages=4f2a"),
    ],
    ids=range(5),
)
async def test_a_server_may_respell_the_search(web, version, reply):
    web.replies(reply)
    assert await found(web, SEARCH, version, id="7") == ["1"]
    assert web.requests[0].target == "/Observation?subject=Patient%2F7&_count=50&code%3Atext=a%20b"


async def test_an_empty_value_does_not_find_everyone(web):
    with refused("template.unsafe_value"):
        await found(web, '{kind: fhir, resource: Patient, params: {identifier: "urn:mrn|{mrn}"}}', mrn=" ")
    assert web.requests == []


async def test_version_2_refuses_rules_that_it_does_not_know(web):
    web.replies(bundle(implicitRules="urn:example:rules"))
    with refused("read.unexplained", "implicitRules"):
        await found(web, SEARCH, 2, id="7")
