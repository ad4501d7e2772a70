"""Signing in by a form, against Django itself. Ground truth is its database."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from handfast import api
from handfast.services.executor.http import HttpSender
from tests.support.checks import access, act, read, refused, send, source
from tests.support.deployment import outcomes
from tests.support.outside import cached, call, running
from tests.support.ports import await_port, free_port

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

GROUPS = "{kind: rest, key: id, path: /groups/}"
ADD = 'params: {name: text}\naction: {kind: http, path: /groups/add/, form: {name: "{name}"}}'
SIGN_IN = {
    "path": "/accounts/login/",
    "form": {"username": "ann", "password": "Xy@9z &ß"},
    "signed_in": {"path": "/accounts/profile/"},
    "csrf": {"cookie": "csrftoken", "header": "X-CSRFToken"},
}


@pytest.fixture
def django(tmp_path):
    def install(folder):
        call(sys.executable, "-m", "venv", folder)
        call(folder / "bin/pip", "install", "--quiet", "django==5.2.20")

    def sql(statement):
        with closing(sqlite3.connect(database)) as connection, connection:
            return [row[0] for row in connection.execute(statement)]

    async def end_sessions():
        sql("update django_session set expire_date = '2000-01-01'")

    port, database, site = free_port(), tmp_path / "site.db", Path(__file__).parents[2] / "support/django_site.py"
    python, quiet = cached("django-5.2.20", install) / "bin/python", subprocess.DEVNULL
    with running(python, "-I", site, database, port, stdout=quiet, stderr=quiet) as server:
        await_port(server, port)
        yield SimpleNamespace(
            settings=lambda **changes: {"url": f"http://127.0.0.1:{port}", "sign_in": SIGN_IN | changes},
            groups=lambda: sql("select name from auth_group order by id"),
            end_sessions=end_sessions,
        )


async def test_saves_pass_its_csrf_check_and_none_is_repeated(django):
    with refused("auth.no_session"):
        await read(GROUPS, **django.settings(form={"username": "ann", "password": "wrong"}))
    assert "403" in (await act(ADD, {"name": "no token"}, django.settings(csrf=None))).summary
    as_field = django.settings(csrf={"cookie": "csrftoken", "field": "csrfmiddlewaretoken"})
    assert "201" in (await act(ADD, {"name": "field"}, as_field)).summary
    sender = HttpSender(access(**django.settings()))
    assert "302" in (await send(sender, ADD, {"name": "late"}, between=django.end_sessions)).summary
    assert "201" in (await send(sender, ADD, {"name": "header"})).summary
    await sender.aclose()
    assert django.groups() == ["field", "header"]


async def test_a_record_is_still_seen_after_the_sessions_have_expired(django, deployment):
    checked = (
        f'reads: {{groups: {GROUPS}}}\neffects: {{it: {{read: groups, change: created, match: {{name: "{{name}}"}}}}}}'
    )
    deployment.write("add/capability.yaml", source(f"{ADD}\n{checked}"))
    deployment.configure(systems={"app": {"act": django.settings(), "read": django.settings()}})
    deployment.write("again/capability.yaml", source(f"{ADD}\n{checked}").replace('"{name}"', '"{name} 2"'))
    for step in ("add", "again"):
        deployment.admit(step)
    parent, ended = deployment.join("parent", ["add", "again"], inputs=["name"]), []
    async with deployment.connect() as session:
        for name in ("a", "a", "b"):
            ended.append(outcomes(await api.run(session, parent, {"name": name}))[0])
            await django.end_sessions()
    assert ended == [("VERIFIED", None), ("HALTED_BEFORE_EFFECT", "baseline.already_there"), ("VERIFIED", None)]
    assert sorted(django.groups()) == ["a", "a 2", "b", "b 2"]
