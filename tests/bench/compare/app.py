"""The system of record: a keep-alive HTTP app that is light enough not to be what is measured.

It stores every save, repeats too. How a run's key starts sets how its saves behave:

    slow-   each takes a second
    shown-  the first is stored and never answered
    late-   the first is stored and never answered, and reads do not show it

`/slow-reads?seconds=S` makes every later read take that long.
"""

import asyncio
import re
from collections import Counter, defaultdict

import orjson

TABLES = ("referrals", "charges")
SLOW_SAVE_S = 1

_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
_REPLY = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%b"


class Books:
    def __init__(self):
        self.records = defaultdict(list)  # By table and owner.
        self.saves = defaultdict(Counter)  # By run and table.
        self.requests = 0
        self.slow_saves = 0
        self.read_s = 0.0

    def get(self, path, argument, answer):
        if path[1:] not in TABLES:
            answer(self._for_the_benchmark(path, argument))
            return
        self.requests += 1
        found = {"items": list(self.records.get((path, argument), []))}
        if self.read_s:
            asyncio.get_running_loop().call_later(self.read_s, answer, found)
        else:
            answer(found)

    def _for_the_benchmark(self, path, argument):
        if path == "/saves":
            return {run: tables for run, tables in self.saves.items() if run.startswith(argument)}
        if path == "/slow-reads":
            self.read_s = float(argument)
        return {"/slow-saves": self.slow_saves, "/slow-reads": self.read_s, "/requests": self.requests}[path]

    def save(self, path, record, answer):
        self.requests += 1
        run = record["run"]
        self.saves[run][path[1:]] += 1
        hangs = run.startswith(("shown-", "late-")) and self.saves[run].total() == 1
        record["id"] = f"R{self.requests}"
        if not (hangs and run.startswith("late-")):
            self.records[path, record["owner"]].append(record)
        if run.startswith("slow-"):
            self.slow_saves += 1
            asyncio.get_running_loop().call_later(SLOW_SAVE_S, self._finish, answer, record)
        elif not hangs:
            answer(record)

    def _finish(self, answer, record):
        self.slow_saves -= 1
        answer(record)


class Connection(asyncio.Protocol):
    def __init__(self, books):
        self._books, self._received = books, b""

    def connection_made(self, transport):
        self._transport = transport

    def data_received(self, data):
        self._received += data
        head, ended, body = self._received.partition(b"\r\n\r\n")
        length = _LENGTH.search(head)
        if not ended or (length and len(body) < int(length[1])):
            return
        self._received = b""  # No client here pipelines.
        path, _, query = head.split(b" ", 2)[1].decode().partition("?")
        if body:
            self._books.save(path, orjson.loads(body), self._answer)
        else:
            self._books.get(path, query.partition("=")[2], self._answer)

    def _answer(self, document):
        body = orjson.dumps(document)
        self._transport.write(_REPLY % (len(body), body))


async def main():
    books = Books()
    server = await asyncio.get_running_loop().create_server(lambda: Connection(books), "127.0.0.1", 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
