"""What goes on the wire, and how often, as a real socket sees it."""

import asyncio
import gzip
import socket
import struct
from contextlib import aclosing, asynccontextmanager, suppress

import pytest

from handfast.services.connectors.failures import NO_REPLY, ConnectError, Disconnected
from handfast.services.connectors.messages import Request
from handfast.services.connectors.tls import default_trust
from handfast.services.connectors.urls import joined, parse_url, same_origin
from handfast.services.connectors.wire import Wire
from tests.support.ports import free_port

METHODS = ("GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE", "POST", "PATCH")
EMPTY = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"


def close(writer):
    writer.close()


def reset(writer):
    writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    writer.transport.abort()


def close_within_the_headers(writer):
    writer.write(b"HTTP/1.1 200 OK\r\nContent-")
    writer.close()


def reply(*lines, body=b"", status=200):
    return b"\r\n".join([b"HTTP/1.1 %d X" % status, *lines, b"Content-Length: %d" % len(body), b"", body])


class Line:
    """A server, and a client of it. Each answer is bytes, or a function of the connection; then it answers 200."""

    def __init__(self, answers):
        self.answers, self.heard, self.connections = list(answers), [], []
        self.wire = Wire(default_trust())

    async def serve(self, reader, writer):
        self.connections.append(writer)
        with suppress(OSError, asyncio.IncompleteReadError):
            while True:
                self.heard.append(await reader.readuntil(b"\r\n\r\n"))
                answer = self.answers.pop(0) if self.answers else EMPTY
                answer(writer) if callable(answer) else writer.write(answer)
        writer.close()

    async def ask(self, method="GET", target="/", limit=100, **body):
        self.request = Request(method, parse_url(self.url + target), {}, **body)
        return await self.wire.exchange(self.request, limit)


@asynccontextmanager
async def line(*answers):
    made = Line(answers)
    async with await asyncio.start_server(made.serve, "127.0.0.1", 0) as server, aclosing(made.wire):
        made.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        yield made


@pytest.fixture(autouse=True)
def connections_are_kept(monkeypatch):
    monkeypatch.setattr("handfast.services.connectors.wire._IDLE_S", 600)


@pytest.mark.parametrize("drop", [close, reset, close_within_the_headers])
@pytest.mark.parametrize("method", METHODS)
async def test_no_request_is_sent_again_when_its_connection_drops(method, drop):
    for earlier in ([], [EMPTY]):
        for content in (None, b"{}"):
            async with line(*earlier, drop) as it:
                for _ in earlier:
                    await it.ask()
                with pytest.raises(Disconnected):
                    await it.ask(method, "/save", content=content)
                assert (len(it.connections), len(it.heard), it.request.has_left) == (1, len(earlier) + 1, True)
                assert it.heard[-1].startswith(f"{method} /save ".encode())


async def test_a_request_has_left_only_once_it_has_a_connection():
    async with line(lambda writer: None) as it:
        waiting = asyncio.create_task(it.ask("PUT"))
        while not it.heard:
            await asyncio.sleep(0.001)
        assert it.request.has_left
        waiting.cancel()
        it.url = f"http://127.0.0.1:{free_port()}"
        with pytest.raises(ConnectError):
            await it.ask("PUT")
        assert not it.request.has_left


async def test_the_rest_of_a_request_that_was_given_up_is_not_sent_later():
    body, arrived, resumed = bytes(32 << 20), asyncio.Event(), asyncio.Event()
    received = asyncio.get_running_loop().create_future()

    async def stall(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        arrived.set()
        await resumed.wait()
        received.set_result(len(await reader.read()))
        writer.close()

    async with await asyncio.start_server(stall, "127.0.0.1", 0) as server, aclosing(Wire(default_trust())) as wire:
        url = parse_url(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        sending = asyncio.create_task(wire.exchange(Request("PUT", url, {}, content=body), 100))
        await arrived.wait()
        sending.cancel()
        await asyncio.wait([sending])
        resumed.set()
        assert await received < len(body)


@pytest.mark.parametrize("after_s", [0, 0.02])
async def test_a_reply_of_no_length_is_whole_only_if_its_connection_ends_in_order(after_s):
    def ending(end, answer=b"HTTP/1.1 200 OK\r\n\r\nid\n1\n"):
        def send(writer):
            writer.write(answer)
            asyncio.get_running_loop().call_later(after_s, end, writer) if after_s else end(writer)

        return send

    async with line(ending(close), ending(reset), ending(reset, reply(body=b"id\n1\n"))) as it:
        assert (await it.ask()).body == b"id\n1\n"
        with pytest.raises(Disconnected):
            await it.ask()
        assert (await it.ask()).body == b"id\n1\n"


@pytest.mark.parametrize("end", [close, reset])
@pytest.mark.parametrize(
    "whole", [reply(body=b"id\n1\n"), b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nid\n\r\n0\r\n\r\n"]
)
async def test_no_part_of_a_reply_that_says_where_it_ends_passes_for_all(whole, end):
    for size in range(len(whole)):
        async with line(lambda writer, part=whole[:size]: (writer.write(part), end(writer))) as it:
            with pytest.raises(NO_REPLY):
                await it.ask()


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("takes_it", [False, True])
async def test_an_early_reply_is_heard_and_cuts_no_upload_short(streamed, takes_it):
    piece, count, received = bytes(1 << 20), 24, asyncio.get_running_loop().create_future()

    async def pieces():
        for _ in range(count):
            yield piece

    async def answer_first(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(reply(status=202 if takes_it else 413))
        await asyncio.sleep(0.05)
        received.set_result(len(await reader.read()) if takes_it else 0)
        writer.close()

    async with await asyncio.start_server(answer_first, "127.0.0.1", 0) as server:
        url = parse_url(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        size = len(piece) * count
        request = Request("PUT", url, {"Content-Length": str(size)}, content=pieces() if streamed else piece * count)
        async with aclosing(Wire(default_trust())) as wire:
            status = (await wire.exchange(request, 100)).status
        assert (status, await received) == ((202, size) if takes_it else (413, 0))


async def test_a_body_that_waits_for_leave_is_sent_once_it_has_that():
    async with line(b"HTTP/1.1 100 Continue\r\n\r\n") as it:
        request = Request("PUT", parse_url(it.url), {"Expect": "100-continue"}, content=b"body\r\n\r\n")
        assert (await it.wire.exchange(request, 100)).status == 200
        assert it.heard[1] == b"body\r\n\r\n"


@pytest.mark.parametrize("loop_has_heard_s", [None, 0.02])
@pytest.mark.parametrize("unasked", [None, reply(status=408)])
async def test_an_idle_connection_that_was_closed_or_spoken_on_is_not_used(unasked, loop_has_heard_s):
    async with line() as it:
        await it.ask()
        (idle,) = it.connections
        idle.write(unasked) if unasked else idle.write_eof()
        if loop_has_heard_s:
            await asyncio.sleep(loop_has_heard_s)
        assert (await it.ask("PUT")).status == 200
        assert (len(it.connections), len(it.heard)) == (2, 2)


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
async def test_no_redirect_is_followed_and_no_cookie_is_kept(status):
    async with line(reply(b"Location: /next", b"Set-Cookie: who=ann", status=status)) as it:
        it.url = it.url.replace("127.0.0.1", "localhost")  # aiohttp's own jar would ignore an address.
        assert (await it.ask("POST")).status == status
        await it.ask("POST")
        host = it.url.removeprefix("http://")
        sent = f"POST / HTTP/1.1\r\nHost: {host}\r\nUser-Agent: handfast\r\nAccept-Encoding: gzip\r\nAccept: */*\r\n"
        assert it.heard == [f"{sent}Content-Length: 0\r\n\r\n".encode()] * 2


@pytest.mark.parametrize(
    ("written", "sent"),
    [
        ("/a%2Fb%3Bc%2C%3A%40%7e%2e?q=%2B%2F%3F%3A%2C%24%27+x", None),
        ("/odata/People('a%27%27b')?$filter=a%20eq%201&x[]=|&y={z}", None),
        ("//twice//100%?%zz", None),
        ('/é {x}?é "y"#part', "/%C3%A9%20%7Bx%7D?%C3%A9%20%22y%22"),
        ("/a/./b/../../../c/.well-known", "/c/.well-known"),
        ("", "/"),
    ],
)
async def test_a_url_is_sent_as_it_was_written(written, sent):
    async with line() as it:
        await it.ask(target=written)
        assert it.heard[0].split()[1].decode() == (sent or written)


def test_a_link_keeps_its_encoding_and_loses_its_login():
    base = parse_url("HTTPS://Bücher.example:443/a/b?c")
    assert str(joined(base, "d%3Be?f=%2F")) == "https://xn--bcher-kva.example/a/d%3Be?f=%2F"
    assert str(joined(base, "//ann:secret@[::1]:8/")) == "https://[::1]:8/"
    assert same_origin(base, joined(base, "https://xn--bcher-kva.example"))
    for foreign in ("http://bücher.example", "//bücher.example:444", "//bücher.example@other.example", "mailto:a"):
        assert not same_origin(base, joined(base, foreign))
    for unsound in ("/a\r\nb", "//host:port", "//host:65536", "//[", "/" * 65537):
        with pytest.raises(ValueError):
            joined(base, unsound)


async def test_headers_may_be_long_repeated_or_not_in_utf8():
    lines = [b"Link: <a>", b"LINK: <b>", b"Server: a", b"Server: b", b"Name: \xe9 ", b"Policy: " + b"x" * 50_000]
    async with line(reply(*lines), reply(b"Policy: " + b"x" * (101 << 10))) as it:
        headers = (await it.ask()).headers
        assert (headers["Link"], headers["name"], len(headers["Policy"])) == ("<a>, <b>", "é", 50_000)
        with pytest.raises(NO_REPLY):
            await it.ask()


@pytest.mark.parametrize(("size", "whole"), [(100, True), (101, False), (1 << 22, False)])
async def test_a_body_is_cut_at_the_limit_and_its_rest_answers_no_other_request(size, whole):
    body = b"x" * size
    async with line(reply(body=body), reply(b"Content-Encoding: gzip", body=gzip.compress(body))) as it:
        replies = [await it.ask() for _ in range(3)]
    assert [(each.body, each.whole) for each in replies] == [(body[:100], whole)] * 2 + [(b"", True)]
