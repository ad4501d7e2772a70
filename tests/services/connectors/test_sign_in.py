"""Signing in by a form, against an app whose every habit a test decides. test_django.py has a real one."""

import asyncio
from contextlib import aclosing
from http.cookies import SimpleCookie

import pytest

from handfast.contracts.documents import validate
from handfast.services.connectors.http import Endpoint
from handfast.services.executor.http import HttpSender
from handfast.services.site.access import Access
from tests.support.checks import access, act, ids, read, refused, send
from tests.support.web import HANG_UP, Reply, Web

SAVE = "action: {kind: http, path: /rows, form: {name: Ann}}"
ROWS = "{kind: rest, key: id, path: /rows}"
LOGIN = """<![odd]><form action=/search><input name=q><input type=hidden name=in value=all></form>
<FORM method=post action="session?a=1&amp;b=2"><input type=hidden name=nonce value="n&amp;1"><input name=user>
<input type=password name=password><input type=checkbox name=remember>
<button name=do value=in>Sign in</button><button name=forgot value=yes>Help</button></form>"""
TO_LOGIN = Reply("", 302, {"Location": "/login"})


class App(Web):
    def __init__(self):
        super().__init__(self.route)
        self.login_page, self.to_strangers, self.to_saves = LOGIN, TO_LOGIN, Reply("", 201)
        self.sign_ins, self.alive, self.before_rows = 0, set(), lambda: None
        self.sign_in = {"path": "/login", "form": {"user": "ann", "password": "p&ß"}, "signed_in": {"path": "/me"}}

    def settings(self, **changes):
        return {"url": self.url, "sign_in": self.sign_in | changes}

    def sent(self, method, path):
        return [request for request in self.requests if (request.method, request.path) == (method, path)]

    def route(self, request):
        if request.path == "/rows":
            self.before_rows()
        cookies = {name: morsel.value for name, morsel in SimpleCookie(request.headers.get("Cookie", "")).items()}
        match request.method, request.path:
            case "GET", "/login":
                return Reply("", 302, {"Location": "/auth/form", "Set-Cookie": "visit=1; Path=/"})
            case "GET", "/auth/form":
                return self.login_page
            case "POST", "/auth/session" | "/auth/form" if request.fields["password"] == "p&ß" and "visit" in cookies:
                self.sign_ins += 1
                self.alive.add(session := f"s{self.sign_ins}")
                return Reply("", 303, {"Location": "/home", "Set-Cookie": f"sid={session}; Path=/; HttpOnly"})
            case _ if (session := cookies.get("sid")) not in self.alive:
                return self.to_strangers
            case "GET", "/home":
                return Reply("", headers={"Set-Cookie": f"XSRF={session}%3D; Path=/"})
            case "GET", "/me":
                return f'<meta name=token content="{session}="><input type=hidden name=token value={session}=>Sign out'
            case "GET", "/rows":
                return [{"id": 1}]
        return self.to_saves


@pytest.fixture
def app():
    with App() as server:
        yield server


async def test_the_form_is_posted_as_a_browser_would_and_once_for_all(app):
    sender = HttpSender(access(**app.settings()))
    reports = await asyncio.gather(*(send(sender, SAVE) for _ in range(5)))
    await sender.aclose()
    assert [report.summary for report in reports] == ["The system answered HTTP 201."] * 5
    (posted,) = app.sent("POST", "/auth/session")
    assert posted.fields == {"nonce": "n&1", "do": "in", "user": "ann", "password": "p&ß"}
    assert (posted.query, posted.headers["Origin"]) == ({"a": "1", "b": "2"}, app.url)


async def test_a_form_that_scripts_draw_is_posted_to_its_path(app):
    app.login_page = "<div id=app></div>"
    assert ids(await read(ROWS, **app.settings(path=f"{app.url}/login"))) == ["1"]


@pytest.mark.parametrize("source", [{"cookie": "XSRF"}, {"meta": "token"}, {"input": "token"}])
async def test_a_save_carries_the_csrf_token_of_its_own_session(app, source):
    sender = HttpSender(access(**app.settings(csrf=source | {"header": "X-CSRF", "field": "_token"})))
    await send(sender, SAVE)
    app.alive.clear()
    await send(sender, SAVE)
    await sender.aclose()
    assert [(save.headers["X-CSRF"], save.fields) for save in app.sent("POST", "/rows")] == [
        (token, {"name": "Ann", "_token": token}) for token in ("s1=", "s2=")
    ]


@pytest.mark.parametrize(
    "to_strangers", [TO_LOGIN, Reply("", 401), Reply("", 403), Reply("", 404), Reply("", 204), [], LOGIN]
)
async def test_an_ended_session_never_reads_as_no_records(app, to_strangers):
    app.to_strangers = to_strangers
    settings = app.settings(signed_in={"path": "/me", "shows": "Sign out"})
    app.before_rows = lambda: app.alive.discard("s1")
    assert ids(await read(ROWS, **settings)) == ["1"]
    assert app.sign_ins == 2

    app.before_rows = app.alive.clear
    turned_away = getattr(to_strangers, "status", 200) in (401, 403)
    with refused("read.failed" if turned_away else "auth.no_session"):
        await read(ROWS, **settings)
    assert app.sign_ins == 4


async def test_a_search_by_post_is_a_read_and_a_users_own_404_is_passed_on(app):
    app.to_saves, app.before_rows = Reply("", 404), lambda: app.alive.discard("s1")
    async with aclosing(Endpoint(access(**app.settings(csrf={"cookie": "XSRF", "header": "X-CSRF"})))) as endpoint:
        reply = await endpoint.fetch("POST", endpoint.url("/rows"), {}, 100, content=b"{}")
    assert reply.status == 404
    assert [search.headers["X-CSRF"] for search in app.sent("POST", "/rows")] == ["s1=", "s2="]


@pytest.mark.parametrize("to_strangers", [TO_LOGIN, Reply("", 307, TO_LOGIN.headers), Reply("", 401), Reply("", 403)])
async def test_a_save_that_is_turned_away_is_never_repeated_and_the_next_signs_in(app, to_strangers):
    app.to_strangers, app.before_rows = to_strangers, lambda: app.alive.discard("s1")
    sender = HttpSender(access(**app.settings()))
    assert str(to_strangers.status) in (await send(sender, SAVE)).summary
    assert (len(app.sent("POST", "/rows")), app.sign_ins, app.requests[-1].path) == (1, 1, "/rows")
    assert "201" in (await send(sender, SAVE)).summary
    await sender.aclose()


async def test_a_proof_that_a_stranger_passes_is_refused(app):
    app.to_strangers = []
    with refused("site.not_configured", "has not signed in"):
        await read(ROWS, **app.settings())


async def test_a_proof_from_a_cache_is_none(app):
    app.answer = lambda request: (
        Reply("", headers={"Age": 5}) if request.path == "/me" and app.alive else app.route(request)
    )
    with refused("auth.no_session"):
        await read(ROWS, **app.settings())


@pytest.mark.parametrize(
    ("changes", "saying"),
    [
        ({"form": {"user": "ann", "password": "wrong"}}, "showed no session"),
        ({"form": {"email": "ann", "password": "wrong"}}, "no field named email"),
        ({"csrf": {"cookie": "other", "header": "X-CSRF"}}, "no CSRF token"),
    ],
)
async def test_without_a_session_a_save_stops_before_the_claim(app, changes, saying):
    with refused("auth.no_session", saying) as caught:
        await act(SAVE, {}, app.settings(**changes))
    assert "wrong" not in str(caught.value) and app.sent("POST", "/rows") == []


async def test_the_password_and_the_cookies_go_to_no_other_origin(app, elsewhere):
    for page, saying in [
        (LOGIN.replace("session?", f"{elsewhere.url}/?"), "sent to another origin"),
        (Reply("", 302, {"Location": elsewhere.url}), "redirects to another origin"),
        (TO_LOGIN, "in a circle"),
        (Reply("", 302, {"Location": "http://127.0.0.1:port"}), "not a URL"),
        (HANG_UP, "no reply"),
    ]:
        app.login_page = page
        with refused("auth.no_session", saying):
            await read(ROWS, **app.settings())
    assert app.sign_ins == 0


@pytest.mark.parametrize(
    ("changes", "headers", "saying"),
    [
        ({"path": "https://id.example.org/login"}, {}, "scheme, host and port"),
        ({"path": "login"}, {}, "such as /login"),
        ({"csrf": {"cookie": "a"}}, {}, "and then `header`"),
        ({}, {"cookie": "a=1"}, "only one of"),
    ],
)
def test_unclear_settings_are_refused(changes, headers, saying):
    sign_in = {"path": "/login", "form": {"user": "ann"}, "signed_in": {"path": "/me"}} | changes
    with refused("file.invalid", saying):
        validate(Access, {"url": "https://app.example.org", "sign_in": sign_in, "headers": headers}, "deploy.yaml")
