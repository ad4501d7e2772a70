"""The way to a system: whose certificates are believed, and a proxy."""

import os
import selectors
import socket
import ssl
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import certifi
import pytest

from handfast.contracts.documents import validate
from handfast.services.connectors.messages import basic
from handfast.services.connectors.tls import default_trust
from handfast.services.site.access import Access
from tests.services.executor.test_http_action import self_signed
from tests.support.checks import act, read, refused
from tests.support.web import HANG_UP, Web, _Handler

SAVE = "action: {kind: http, path: /save, json: {a: 1}}"
ROWS = "{kind: rest, key: id, path: /rows}"
VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR")
READ_EACH = f"""
import asyncio, sys
from tests.support.checks import Refusal, read
for url in sys.argv[1:]:
    try:
        print(asyncio.run(read({ROWS!r}, url=url)))
    except Refusal as refusal:
        print(refusal.code)
"""


@contextmanager
def https(path):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(*self_signed(path))
    with Web(tls=context) as server:
        yield server


@pytest.fixture
def no_variables(monkeypatch):
    for name in VARIABLES:
        monkeypatch.delenv(name, raising=False)
    default_trust.cache_clear()
    yield
    default_trust.cache_clear()


@pytest.mark.skipif(sys.platform != "linux", reason="the store is replaced in a mount namespace")
def test_the_systems_store_and_certifis_are_both_believed(tmp_path, no_variables):
    store = ssl.get_default_verify_paths().cafile
    if store is None:
        pytest.skip("this Python's OpenSSL has no file of authorities")
    ours, public, stranger = (tmp_path / f"{name}.pem" for name in ("ours", "public", "stranger"))
    with https(ours) as first, https(public) as second, https(stranger) as third:
        binds = ["--ro-bind", ours, os.path.realpath(store), "--ro-bind", public, os.path.realpath(certifi.where())]
        command = ["bwrap", "--dev-bind", "/", "/", *binds, sys.executable, "-c", READ_EACH]
        done = subprocess.run(
            [*command, first.url, second.url, third.url], cwd=Path(__file__).parents[3], capture_output=True, text=True
        )
    assert done.stdout.split() == ["[]", "[]", "read.failed"], done.stderr


async def test_openssls_variable_or_a_ca_replaces_the_default_authorities(tmp_path, no_variables, monkeypatch):
    with https(tmp_path / "public.pem") as public, https(tmp_path / "ours.pem") as ours:
        monkeypatch.setattr(certifi, "where", lambda: str(tmp_path / "public.pem"))
        with refused("read.failed"):
            await read(ROWS, url=public.url, tls={"ca": tmp_path / "ours.pem"})
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "absent.pem"))
        with refused("site.not_configured", "SSL_CERT_FILE"):
            await read(ROWS, url=ours.url)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ours.pem"))
        assert await read(ROWS, url=ours.url) == []
        with refused("read.failed"):
            await read(ROWS, url=public.url)
    assert len(default_trust().get_ca_certs()) <= 1


class Tunnel(_Handler):
    def do_CONNECT(self):
        self.server.tunnels.append(self.path)
        self.close_connection = True
        if self.headers["Proxy-Authorization"] != basic("ann", "p@ss"):
            self.send_error(407)
            return
        with socket.create_connection(("127.0.0.1", self.path.rpartition(":")[2])) as far:
            self.send_response(200)
            self.end_headers()
            with selectors.DefaultSelector() as ends:
                ends.register(far, selectors.EVENT_READ, self.connection)
                ends.register(self.connection, selectors.EVENT_READ, far)
                while data := (ready := ends.select()[0][0]).fileobj.recv(1 << 16):
                    ready.data.sendall(data)


@pytest.fixture
def proxy():
    """It tunnels HTTPS, and answers plain HTTP itself."""
    server = Web()
    server.RequestHandlerClass, server.tunnels = Tunnel, []
    server.address = server.url.replace("//", "//ann:p%40ss@")
    with server:
        yield server


async def test_reads_saves_and_tokens_go_through_the_proxy(tmp_path, proxy, elsewhere):
    proxy.replies({"access_token": "t"})
    oauth2 = {"token_url": f"{elsewhere.url}/token", "client_id": "us", "client_secret": "s"}
    with https(tmp_path / "app.pem") as app:
        settings = {"url": app.url, "tls": {"ca": tmp_path / "app.pem"}, "proxy": proxy.address, "oauth2": oauth2}
        assert await read(ROWS, **settings) == []
        assert (await act(SAVE, {}, settings)).status == "replied"
    assert proxy.tunnels == [app.url.removeprefix("https://")] * 2
    assert [request.target for request in proxy.requests] == [oauth2["token_url"]] * 2
    assert {request.headers["Proxy-Authorization"] for request in proxy.requests} == {basic("ann", "p@ss")}
    assert [(each.headers["Authorization"], each.headers["Proxy-Authorization"]) for each in app.requests] == [
        ("Bearer t", None)
    ] * 2


async def test_a_save_is_unsent_until_its_tunnel_is_open_and_in_doubt_after(tmp_path, proxy):
    with https(tmp_path / "app.pem") as app:
        settings = {"url": app.url, "tls": {"ca": tmp_path / "app.pem"}, "proxy": proxy.address}
        for changes in ({"proxy": proxy.url}, {"tls": None}):
            assert (await act(SAVE, {}, settings | changes)).status == "unreachable"
        assert (len(proxy.tunnels), app.requests) == (2, [])
        app.replies(HANG_UP)
        assert (await act(SAVE, {}, settings)).status == "unanswered"
        assert len(app.requests) == 1


async def test_a_proxy_over_tls_is_judged_by_the_default_authorities(tmp_path, no_variables, monkeypatch):
    with https(tmp_path / "app.pem") as app, https(tmp_path / "proxy.pem") as proxy:
        proxy.RequestHandlerClass, proxy.tunnels = Tunnel, []
        settings = {"url": app.url, "proxy": proxy.url.replace("//", "//ann:p%40ss@")}
        report = await act(SAVE, {}, settings | {"tls": {"ca": tmp_path / "proxy.pem"}})
        assert (report.status, report.lasting, proxy.tunnels) == ("unreachable", True, [])
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "proxy.pem"))
        default_trust.cache_clear()
        assert (await act(SAVE, {}, settings | {"tls": {"ca": tmp_path / "app.pem"}})).status == "replied"


async def test_proxy_variables_are_ignored(web, elsewhere, monkeypatch):
    for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
        monkeypatch.setenv(name, elsewhere.url)
    assert await read(ROWS, url=web.url) == []


@pytest.mark.parametrize("given", ["", "proxy:3128", "socks5://proxy:1080", "http://ann:secret@proxy/wpad.dat"])
def test_what_is_no_proxys_address_is_refused(given):
    with refused("file.invalid", "such as http://proxy.example.org:3128") as caught:
        validate(Access, {"proxy": given}, "deploy.yaml")
    assert "secret" not in str(caught.value)
