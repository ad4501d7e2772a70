"""Every read of docs/author/recipes.md, taken from that page."""

import re
import sqlite3
import textwrap
from contextlib import closing
from types import SimpleNamespace

import httpx
import pytest

from tests.support import api_shapes, outside
from tests.support.api_shapes import CONTACTS
from tests.support.checks import act, refused
from tests.support.http_reads import declaring, found
from tests.support.pages import DOCS

PAGE = (DOCS / "author/recipes.md").read_text()
RECIPES = {
    title: textwrap.dedent(read)
    for title, read in re.findall(r"^## (.*)\n\n```yaml\ncontacts:\n((?:  .*\n)+)```", PAGE, re.MULTILINE)
}
MOCKS = {
    "Django REST framework": api_shapes.django,
    "JSON:API": api_shapes.json_api,
    "OData": api_shapes.odata,
    "SOQL": api_shapes.soql,
    "Stripe-style lists": api_shapes.stripe,
    "Airtable-style offsets": api_shapes.airtable,
    "FHIR": api_shapes.fhir,
    "SOAP": api_shapes.soap,
}


async def assert_finds_each_name(server, recipe):
    for name in ("O'Neill", "Ruiz", "x' or Name ne 'x"):
        expected = [str(id) for id, held in CONTACTS.items() if held == name]
        assert sorted(await found(server, recipe, 2, name=name)) == expected


@pytest.mark.parametrize("title", sorted(RECIPES.keys() | MOCKS.keys()))
async def test_a_recipe_on_a_mock(web, title):
    web.answer = MOCKS[title]
    await assert_finds_each_name(web, RECIPES[title])


@pytest.fixture(scope="module")
def crm(tmp_path_factory):
    with closing(sqlite3.connect(path := tmp_path_factory.mktemp("crm") / "crm.db")) as db:
        with db:
            db.execute("create table contacts (id integer primary key, name text)")
            db.executemany("insert into contacts values (?, ?)", CONTACTS.items())
        with outside.crm(path) as url:
            yield SimpleNamespace(url=url, db=db)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("title", "below"),
    [
        *(("Django REST framework", below) for below in ("", "/by-offset", "/by-cursor")),
        ("JSON:API", ""),
        ("SOAP", ""),
    ],
)
async def test_a_recipe_on_the_real_software(crm, title, below):
    await assert_finds_each_name(SimpleNamespace(url=crm.url + below), RECIPES[title])


@pytest.mark.slow
async def test_django_answers_404_past_its_last_page(crm):
    counting = RECIPES["Django REST framework"].replace('"{name}"}', '"{name}", page: 1}\npage: page')
    await assert_finds_each_name(crm, counting)


@pytest.mark.slow
async def test_the_soap_save_and_a_fault_on_spyne(crm):
    name, (action,) = "A & <B> Müller", re.findall(r"```yaml\n(action:.*?)```", PAGE, re.DOTALL)
    assert declaring(RECIPES["SOAP"], ["name"], 2, action.removeprefix("action:"))
    assert (await act(f"params: {{name: text}}\n{action}", {"name": name}, {"url": crm.url})).status == "replied"
    ((id,),) = crm.db.execute("select id from contacts where name = ?", [name])
    assert await found(crm, RECIPES["SOAP"], 2, name=name) == [str(id)]
    with refused("read.failed", "SOAP fault"):
        await found(crm, RECIPES["SOAP"], 2, name="locked")


@pytest.mark.slow
async def test_the_fhir_recipe_on_medplum():
    with outside.medplum() as url, httpx.Client(base_url=url, trust_env=False, timeout=120) as client:
        for id, name in CONTACTS.items():
            patient = {"resourceType": "Patient", "id": str(id), "name": [{"family": name}]}
            client.put(f"/Patient/{id}", json=patient).raise_for_status()
        await assert_finds_each_name(SimpleNamespace(url=url), RECIPES["FHIR"])
