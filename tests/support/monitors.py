"""The other end of notices, webhooks, metrics and traces."""

import asyncio
import json
import threading
from contextlib import asynccontextmanager, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from nats.js.errors import NotFoundError

from handfast import api
from handfast.services.nats.monitor_rights import NOTICES_STREAM
from handfast.services.runtime.worker import background
from tests.support.faults import jetstream


def monitor_login(deployment) -> dict[str, str]:
    return json.loads((deployment.data_dir / "nats/monitor.json").read_text())


async def stored_notices(deployment) -> list:
    """Every message in the stream, read behind the services' backs."""
    messages = []
    async with jetstream(deployment) as js:
        while True:
            try:
                after = messages[-1].seq if messages else 0
                messages.append(await js.get_msg(NOTICES_STREAM, after + 1, "handfast.notices.>", next=True))
            except NotFoundError:
                return messages


class Heard(list):
    async def next(self, kind):
        """The first notice of a kind that has not been asked for yet."""
        async with asyncio.timeout(60):
            while not (notice := next((notice for notice in self if notice.data.kind == kind), None)):
                await asyncio.sleep(0.02)
        self.remove(notice)
        return notice.data


@asynccontextmanager
async def watching(session, **options):
    heard, ready = Heard(), asyncio.Event()

    async def hear(notice):
        heard.append(notice)

    async with background(api.watch(session, hear, on_ready=ready.set, **options)):
        await asyncio.wait_for(ready.wait(), 60)
        yield heard


@contextmanager
def receiver(*statuses):
    """An HTTP server that answers each POST with the next status, and then with 200. `.posts` holds them."""
    answers = iter(statuses)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.posts.append((self.headers, self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(next(answers, 200))
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
