"""A reverse proxy in front of one app. All of the day's trouble is made here, and so is the record of it."""

import random
import socket
import threading
import time
from collections import Counter, defaultdict
from contextlib import contextmanager, suppress

import httpx

from tests.support.web import HANG_UP, Reply, Web

LOST_REPLIES = 0.02  # Of the saves.
SLOW_COMMITS = 0.02
LEAST_SLOW_S, MEAN_FURTHER_S = 1, 4  # A slow commit's time has a long tail.
GIVES_UP_AFTER_S = 3  # Then it answers 504, and the commit goes on.
LIMITED_TO_A_SECOND = 5

_PASSED_ON = ("Authorization", "Content-Type")
_PASSED_BACK = ("Link", "X-Total-Count")


def record_of(fields):
    """What a save is of: a ticket's title, an invoice's order, or a customer's address."""
    return fields.get("title") or fields.get("order_no") or fields["email"]


class Gateway(Web):
    """The seed and the record decide each save's fate, so every system meets the same ones. With None, all go well."""

    request_queue_size = 2048

    def __init__(self, app, seed):
        super().__init__(lambda request: self._obstacle(request) or self._pass_on(request))
        self._app = httpx.Client(base_url=app, trust_env=False, timeout=300)
        self._seed = seed
        self._obstacle = lambda request: None
        self._connections = set()
        self._lock = threading.Lock()
        self._tries = Counter()
        self.trouble = Counter()  # Requests, by what was done to them.
        self.fates = defaultdict(list)  # Of each save that arrived, by its record.
        self.stored = set()
        self.committing = 0

    def __exit__(self, *_):
        super().__exit__()
        self._app.close()

    def get_request(self):
        connection, address = super().get_request()
        self._connections.add(connection)
        return connection, address

    def close_request(self, connection):
        self._connections.discard(connection)
        super().close_request(connection)

    @contextmanager
    def refusing_connections(self):
        self.shutdown()
        self.socket.close()
        for connection in list(self._connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.socket = socket.socket()
        self.server_bind()  # It keeps its port, and does not listen.
        try:
            yield
        finally:
            self.server_activate()
            self.__enter__()

    @contextmanager
    def unavailable(self):
        """Yields a list that fills with each request and when it came."""
        arrivals = []

        def answer(request):
            arrivals.append((time.monotonic(), request))
            self._note(request, "answered 503")
            return Reply({"detail": "Service unavailable"}, 503)

        with self._in_the_way(answer):
            yield arrivals

    def rate_limited(self):
        served = Counter()

        def answer(request):
            with self._lock:
                served[second := int(time.monotonic())] += 1
                if served[second] <= LIMITED_TO_A_SECOND:
                    return None
            self._note(request, "answered 429")
            return Reply({"detail": "Too many requests"}, 429, {"Retry-After": 1})

        return self._in_the_way(answer)

    @contextmanager
    def _in_the_way(self, obstacle):
        usual, self._obstacle = self._obstacle, obstacle
        try:
            yield
        finally:
            self._obstacle = usual

    def _pass_on(self, request):
        if request.method == "GET":
            return self._ask_app(request)
        record = record_of(request.fields)
        with self._lock:
            self._tries[record] += 1
            draw = random.Random(f"{self._seed} {record} {self._tries[record]}")
        luck = 1 if self._seed is None else draw.random()
        if luck < LOST_REPLIES:
            self._note(request, "reply lost")
            self._commit(request)
            return HANG_UP
        if luck >= LOST_REPLIES + SLOW_COMMITS:
            self.fates[record].append("passed on")
            return self._commit(request)
        seconds = LEAST_SLOW_S + draw.expovariate(1 / MEAN_FURTHER_S)
        self._note(request, "slow commit", f" of {seconds:.0f} s")
        if seconds <= GIVES_UP_AFTER_S:
            return self._commit(request, seconds)
        threading.Thread(target=self._commit, args=(request, seconds), daemon=True).start()
        time.sleep(GIVES_UP_AFTER_S)
        return Reply({"detail": "Gateway timeout"}, 504)

    def _commit(self, request, after_s=0):
        with self._lock:
            self.committing += 1
        try:
            time.sleep(after_s)
            reply = self._ask_app(request)
            if reply.status == 201:
                self.stored.add(record_of(request.fields))
            return reply
        finally:
            with self._lock:
                self.committing -= 1

    def _ask_app(self, request):
        headers = _those(request.headers, _PASSED_ON)
        reply = self._app.request(request.method, request.target, content=request.body, headers=headers)
        return Reply(reply.content, reply.status_code, _those(reply.headers, _PASSED_BACK))

    def _note(self, request, what, detail=""):
        with self._lock:
            self.trouble[what] += 1
            if request.method != "GET":
                self.fates[record_of(request.fields)].append(what + detail)


def _those(headers, names):
    return {name: headers[name] for name in names if name in headers}
