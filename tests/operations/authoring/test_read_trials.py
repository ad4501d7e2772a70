"""Reads of real APIs through the services, and what qualification asks of them. Ground truth is the app's own list."""

import pytest
import yaml

from handfast import api
from handfast.contracts.capability.http_reads import RestRead
from handfast.contracts.qualification.campaign import digest_of_read
from tests.support.deployment import outcomes
from tests.support.web import Reply

CAPABILITY = """
schema_version: handfast.capability/v{version}
name: save
system: crm
params: {{email: text, name: text}}
settle: 0.1
reads:
  contacts: {{kind: rest, key: id, records: data, {read}}}
  {other}
action: {{kind: http, method: {method}, path: /contacts, json: {{email: "{{email}}", name: "{{name}}"}}}}
effects:
  contact: {{read: contacts, change: {change}, match: {{email: "{{email}}"}}}}
"""
GET = 'path: /contacts, params: {email: "{email}"}'
POST = 'path: /search, method: POST, json: {email: "{email}"}'
CASES = [
    {"name": "new", "expect": "verified", "params": {"email": "{trial}@example.org", "name": "Ann"}},
    {"name": "known", "expect": "halted", "params": {"email": "known@example.org", "name": "Ann"}},
]


@pytest.fixture
def crm(web, deployment):
    def answer(request):
        if (request.method, request.path) == ("POST", "/contacts"):
            web.contacts.append(request.fields | {"id": len(web.contacts)})
            return {}
        if request.path == "/tags":
            return {"data": [{"id": 1}]}
        matches = [each for each in web.contacts if each["email"] == (request.query or request.fields).get("email")]
        return {"data": matches} if matches else Reply({}, 404)

    web.contacts, web.answer = [{"id": 0, "email": "known@example.org"}], answer
    deployment.configure(systems={"crm": {"act": {"url": web.url}, "read": {"url": web.url}}})
    return web


def write(deployment, read, *, other="", version=2, change="created"):
    method = "POST" if change == "created" else "DELETE"
    text = CAPABILITY.format(version=version, read=read, other=other, method=method, change=change)
    return deployment.write("save/capability.yaml", text).parent


async def qualify(deployment, read, **options):
    bundle, cases = write(deployment, read, **options), deployment.write("cases.yaml", yaml.safe_dump({"cases": CASES}))
    async with deployment.connect() as session:
        return await api.qualify(session, bundle, cases, deployment.folder / "admission.json")


async def test_a_post_search_whose_first_answer_is_404_is_admitted(deployment, crm):
    tags = "tags: {kind: rest, key: id, path: /tags, records: data, empty: [missing]}"
    result = await qualify(deployment, f"{POST}, empty: [404]", other=tags)
    assert (result.refused_because, bool(result.admission_id), len(crm.contacts)) == ((), True, 4)
    assert [trial.injected for trial in result.trials] == ["skipped", *[None] * 6]


async def test_a_post_read_that_writes_is_not_admitted(deployment, crm):
    visits, answer = [], crm.answer
    crm.answer = lambda request: (
        visits.append({"id": len(visits)}) or {"data": visits} if request.path == "/visits" else answer(request)
    )
    other = "visits: {kind: rest, key: id, path: /visits, method: POST, records: data}"
    result = await qualify(deployment, f"{GET}, empty: [404]", other=other)
    (reason,) = result.refused_because
    assert "`visits` was taken twice" in reason
    assert (result.admission_id, len(crm.contacts)) == (None, 1)


async def test_a_read_with_empty_that_never_finds_a_record_is_not_admitted(deployment, crm):
    other = "notes: {kind: rest, key: id, path: /mistyped, params: {a: b}, records: data, empty: [404]}"
    result = await qualify(deployment, f"{GET}, empty: [404]", other=other)
    (reason,) = result.refused_because
    assert "`notes` has `empty`, and returned no record" in reason
    assert not (deployment.folder / "admission.json").exists()


@pytest.mark.parametrize(
    ("version", "after", "code"),
    [
        (1, [{"success": False, "errors": ["quota"], "data": []}], "read.failed"),
        (2, [{"kontingent": "leer", "data": []}], "read.unexplained"),
        (2, [Reply({}, 404), {"data": [{"id": 0, "email": "known@example.org"}]}], "check.remains"),
    ],
)
async def test_a_delete_that_never_happened_is_not_verified(deployment, crm, version, after, code):
    write(deployment, f"{GET}, empty: [404]", version=version, change="deleted")
    deployment.write("again/capability.yaml", (deployment.folder / "save/capability.yaml").read_text())
    deployment.admit("save"), deployment.admit("again")
    parent = deployment.join("job", ["save", "again"])
    crm.replies({"data": crm.contacts}, {}, *after)
    async with deployment.connect() as session:
        status = await api.run(session, parent, CASES[1]["params"])
    assert outcomes(status)[0] == ("RECONCILIATION_REQUIRED", code)
    assert ("envelope: {kontingent: any}" in status.steps[0].cause) == (code == "read.unexplained")


def test_a_sites_read_keeps_the_digest_that_the_release_gave_it():
    read = {"kind": "rest", "key": "id", "path": "/db"}
    released = "d75acef963ffa6308ebf291e730a6233c61bf26e21e7409b54e48f230dd85638"
    assert digest_of_read(RestRead.model_validate(read)) == released
    assert digest_of_read(RestRead.model_validate(read | {"empty": [404]})) != released
