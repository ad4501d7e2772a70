"""Each system under test: its processes, and the orders that its client takes."""

import json
import os
import secrets
import select
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from abc import ABC, abstractmethod
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

import httpx

from handfast.services.site import locks
from handfast.services.site.config import SERVICES
from tests.bench.compare import job, meter, programs
from tests.release.released import Released
from tests.support.deployment import HANDFAST, eventually
from tests.support.outside import call
from tests.support.ports import free_port

_SILENT_FOR_S = 3600
_TEMPORAL_SETTINGS = {
    "frontend.enableServerVersionCheck": "false",
    "system.enableEagerWorkflowStart": "true",
    "system.enableActivityEagerExecution": "true",
    # With one worker, more partitions only add forwarding.
    "matching.numTaskqueueReadPartitions": "1",
    "matching.numTaskqueueWritePartitions": "1",
}


class Contender(ABC):
    """A fresh app, and one system that works on it. `with` starts them, and ends them."""

    good_outcome = "completed"

    def __init__(self, folder=None):
        self.folder = folder
        self.env: dict[str, str] = {}
        self.processes: dict[str, subprocess.Popen] = {}

    def __enter__(self):
        with ExitStack() as self._stack:
            self.folder = self.folder or self._stack.enter_context(scratch())
            self._stack.callback(self._stop)
            self.start_app()
            self.start_server()
            self.start_worker()
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def start_app(self):
        self.spawn("app", sys.executable, "-m", "tests.bench.compare.app")
        self.app = f"http://127.0.0.1:{self._hear('app')}"
        self._http = self._stack.enter_context(httpx.Client(base_url=self.app, trust_env=False, timeout=60))

    def start_server(self):  # noqa: B027
        """Whatever outlives a worker."""

    @abstractmethod
    def start_worker(self):
        """What `kill_worker` ends."""

    def kill_worker(self):
        self.end("client")

    def spawn(self, name, *argv, **options):
        inherited = [str(Path(path).resolve()) for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
        env = {"PYTHONPATH": os.pathsep.join([str(programs.ROOT), *inherited]), "TEMPORAL_VERSION_CHECK_DISABLED": "1"}
        with (self.folder / f"{name}.log").open("ab") as log:
            # Unbuffered, or `select` would not see a line that came with the one before.
            streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log, "bufsize": 0}
            self.processes[name] = subprocess.Popen(
                list(map(str, argv)), cwd=self.folder, env=os.environ | env | self.env, **streams | options
            )
        return self.processes[name]

    def start_client(self, python, module, *arguments):
        self.spawn("client", python, "-m", f"tests.bench.compare.clients.{module}", *arguments)
        self._hear("client")

    def end(self, name):
        with self.processes.pop(name) as process:
            # PostgreSQL's immediate shutdown takes its children and its shared memory with it.
            process.send_signal(signal.SIGQUIT if name == "postgres" else signal.SIGKILL)

    def tell(self, **order):
        self.processes["client"].stdin.write(json.dumps(order).encode() + b"\n")

    def ask(self, **order):
        self.tell(**order)
        return json.loads(self._hear("client"))

    def ask_app(self, path, prefix=""):
        return self._http.get(path, params={"prefix": prefix}).json()

    def members(self):
        return meter.members({name: process.pid for name, process in self.processes.items()})

    def load(self, at_once, kind="run", may_stop=False, may_read_more=False, **size):
        """Run a batch, and hold it to the app's own records. `size` is `seconds` or `runs`."""
        prefix = f"{kind}-{secrets.token_hex(4)}-"
        requests, cpu = self.ask_app("/requests"), meter.cpu_seconds(self.members())
        batch = self.ask(prefix=prefix, at_once=at_once, **size)
        cpu = meter.cpu_seconds(self.members()) - cpu
        runs, requests = len(batch["latencies_ms"]), self.ask_app("/requests") - requests
        good, saves = batch["outcomes"].get(self.good_outcome, 0), self.ask_app("/saves", prefix).values()
        assert all(max(tables.values()) == 1 for tables in saves), "some run saved twice"
        assert sum(len(tables) == len(job.TABLES) for tables in saves) >= good, "some run ended well, and did not save"
        if not may_stop:
            assert good == len(saves) == runs, batch["outcomes"]
            assert may_read_more or requests == runs * job.REQUESTS_PER_RUN, "some run did other work"
        cpu_ms = {name: seconds * 1000 / runs for name, seconds in cpu.items()}
        costs = {"app_cpu_ms": cpu_ms.pop("app", 0), "cpu_ms": cpu_ms, "requests": requests}
        return batch | costs | {"runs": runs, "rate": good / batch["seconds"]}

    def until(self, name, ready):
        eventually(lambda: self._alive(name) and ready())

    def _alive(self, name):
        assert self.processes[name].poll() is None, self._complaint(name)
        return True

    def _hear(self, name):
        output = self.processes[name].stdout
        line = select.select([output], [], [], _SILENT_FOR_S)[0] and output.readline()
        assert line, self._complaint(name)
        return line.decode().strip()

    def _complaint(self, name):
        return f"{name} has stopped, or is silent:\n{(self.folder / f'{name}.log').read_text()[-3000:]}"

    def _stop(self):
        for name in reversed(list(self.processes)):
            self.end(name)


class Handfast(Contender):
    """`serving` names each `serve` process and its services. With none, the client runs them itself."""

    good_outcome = "VERIFIED"

    def __init__(self, serving, folder=None, keyed=True, **settings):
        super().__init__(folder)
        self._serving, self._keyed, self._settings = serving, keyed, settings

    def start_server(self):
        self.deployment = job.lay_out(self.folder, self.app, **self._settings)

    def start_worker(self):
        began = time.perf_counter()
        self.serve()
        self.ready_s = time.perf_counter() - began
        self.start_client(sys.executable, "on_handfast", "keyed" if self._keyed else "unkeyed")

    def serve(self):
        for name, services in self._serving.items():
            if name not in self.processes:
                self.spawn(name, *HANDFAST, "serve", *services)
                while not self._hear(name).startswith("ready"):
                    pass

    def command(self, *arguments, expect=0) -> str:
        """In an interpreter of its own, where the tests would fork one, and with no limit of time."""
        argv = [*HANDFAST, *map(str, arguments)]
        options = {"cwd": self.folder, "env": os.environ | self.env, "stdin": subprocess.DEVNULL}
        done = subprocess.run(argv, capture_output=True, text=True, **options)
        assert done.returncode == expect, done.stdout + done.stderr
        return done.stdout

    def kill_worker(self):
        for name, services in self._serving.items():
            if "executor" in services:
                self.end(name)
        super().kill_worker()  # Left alive, the client would start an executor of its own.

    def _stop(self):
        super()._stop()
        eventually(lambda: not locks.is_held(self.folder / ".handfast/nats/server.lock"))


class ReleasedHandfast(Handfast):
    """The same folder, served and used by the released code."""

    def start_server(self):
        super().start_server()
        release = Released.unpack(self._stack.enter_context(scratch()))
        # nats-py takes the time to import it wherever it is installed, and the release did not bring it.
        (release.folder / "services/aiohttp.py").write_text("raise ImportError")
        self.env["PYTHONPATH"] = os.pathsep.join([release.env["PYTHONPATH"], str(programs.ROOT)])
        call(sys.executable, "-m", "compileall", "-q", release.folder)  # As an installed copy is.


class Temporal(Contender):
    def __init__(self, activities):
        super().__init__()
        self._activities, self._port = activities, free_port()

    def start_server(self):
        flags = ["--headless", "--ip=127.0.0.1", f"--port={self._port}", "--db-filename=temporal.db"]
        flags += ["--log-level=error", "--sqlite-pragma=journal_mode=WAL", "--sqlite-pragma=synchronous=FULL"]
        flags += [f"--dynamic-config-value={name}={value}" for name, value in _TEMPORAL_SETTINGS.items()]
        self.spawn("temporal", programs.temporal(), "server", "start-dev", *flags)
        while "Server:" not in self._hear("temporal"):
            pass

    def start_worker(self):
        self.start_client(
            programs.rivals_python(), "on_temporal", self.app, f"127.0.0.1:{self._port}", self._activities
        )


class DbosOnSqlite(Contender):
    def start_server(self):
        with closing(sqlite3.connect(self.folder / "dbos.db")) as database:
            database.execute("pragma journal_mode = wal")  # The file remembers it. Commits still sync.
        self._url = f"sqlite:///{self.folder}/dbos.db"

    def start_worker(self):
        self.start_client(programs.rivals_python(), "on_dbos", self.app, self._url)


class DbosOnPostgres(DbosOnSqlite):
    def start_server(self):
        """The tests' own PostgreSQL will not do: it runs with fsync off."""
        folder, port, data = programs.postgresql(), free_port(), self.folder / "data"
        user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
        if user:
            shutil.chown(self.folder, user)
        call(folder / "initdb", "-D", data, "-U", "bench", "-A", "trust", "-E", "UTF8", user=user, cwd=self.folder)
        self.spawn("postgres", folder / "postgres", "-D", data, "-h", "127.0.0.1", "-p", port, "-k", "", user=user)
        probe = [folder / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(port), "-U", "bench"]
        self.until("postgres", lambda: subprocess.call(probe) == 0)
        self._url = f"postgresql://bench@127.0.0.1:{port}/dbos"


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory(prefix="handfast-bench-") as folder:
        yield Path(folder)


HANDFASTS = {
    "handfast-library": partial(Handfast, {}),
    "handfast-serve": partial(Handfast, {"serve": SERVICES}),
    "handfast-released": partial(ReleasedHandfast, {"serve": SERVICES}),
    "handfast-four": partial(Handfast, {name: [name] for name in SERVICES}),
}
RIVALS = {
    "temporal": partial(Temporal, "ordinary"),
    "temporal-eager": partial(Temporal, "local"),
    "dbos-postgresql": DbosOnPostgres,
    "dbos-sqlite": DbosOnSqlite,
}
