"""The three systems, each set up to work through a list of orders."""

import json
import re
import select
import shutil
import subprocess
import sys
import threading
from functools import partial

import httpx

from handfast import api
from tests.bench.compare import contenders, programs
from tests.support.deployment import HANDFAST, Deployment
from tests.support.ports import free_port
from tests.support.work_orders import EXAMPLE, documented_commands, read_results, write_worklist

SETTLE_S = 10  # As in the example's capabilities.


class OnGivenApps(contenders.Contender):
    def start_app(self):
        """`env` says where they are."""

    def start_worker(self):
        """It starts with its orders."""


class Handfast(OnGivenApps, contenders.Handfast):
    """The example as it is, run by its README's command. The services that reach the apps are a process apart."""

    def __init__(self):
        self._metrics = f"127.0.0.1:{free_port()}"
        super().__init__(
            {"hub": ["admission", "receipt", f"--listen={self._metrics}"], "site": ["executor", "verifier"]}
        )

    def start_server(self):
        shutil.copytree(EXAMPLE, self.folder, dirs_exist_ok=True)
        api.init(self.folder / "deploy.yaml")
        self._deployment = Deployment(self.folder)
        self._deployment.env |= self.env
        for capability in self.folder.glob("*/capability.yaml"):
            self._deployment.admit(capability.parent.name)
        api.process_from_spec(self.folder / "work-order.yaml", self.folder / "work-order")
        self.serve()

    def begin(self, orders, at_once, again=False):
        write_worklist(self.folder / "orders.csv", orders)
        options = [f"--concurrency={at_once}", *["--retry-halted"] * again]
        self.spawn("client", *HANDFAST, *documented_commands()[-1], *options, stdout=subprocess.DEVNULL)

    def has_finished(self):
        return self.processes["client"].poll() is not None

    def outcomes(self):
        assert self.processes["client"].returncode in (0, 1), self._complaint("client")
        self.end("client")
        rows = read_results(self.folder / "orders-results.csv")
        return {name: {field: row[field] for field in ("outcome", "step", "code")} for name, row in rows.items()}

    def crash(self):
        self.end("site")
        self.serve()

    def steps_in_doubt(self):
        """None if the inbox cannot be had, as on a machine so busy that the log answers too late."""
        if not (done := self._deployment.cli("inbox", "--json", expect=None)).stdout:
            print(f"No inbox: {done.stderr}", file=sys.stderr, flush=True)
            return None
        runs = json.loads(done.stdout)
        return [(run["run_id"], step["name"]) for run in runs for step in run["steps"] if step["in_doubt"]]

    def settle(self, run_id, step):
        """The verifier lets only the true answer stand, and neither while the app is down."""
        answers = [["--saved"], ["--not-saved", "--executor-stopped"]]
        tries = (self._deployment.cli("reconcile", run_id, step, *answer, expect=None) for answer in answers)
        return any(done.returncode == 0 for done in tries)

    def steps_waiting(self, arrivals):
        metrics = httpx.get(f"http://{self._metrics}/metrics", trust_env=False, timeout=None).text
        return int(float(re.search(r'waiting_steps{awaits="system",system="tracker"} (.+)', metrics)[1]))


class Engine(OnGivenApps):
    """Its client and its worker are one process."""

    def __init__(self, *arguments, first_retry_s=1):
        super().__init__(*arguments)
        self._first_retry_s, self._ended = first_retry_s, {}
        self._restarting = threading.Lock()

    def begin(self, orders, at_once, again=False):
        """Corrected orders are new workflows, whose steps find what the first ones saved."""
        self._job = {"orders": orders, "at_once": at_once, "prefix": "again-" * again}
        if again:
            self._job["orders"] = [order for order in orders if self._ended[order["order_no"]] != self.good_outcome]
        self._start()

    def has_finished(self):
        with self._restarting:
            return bool(select.select([self.processes["client"].stdout], [], [], 0)[0])

    def outcomes(self):
        self._ended |= json.loads(self._hear("client"))
        self.end("client")
        return {name: {"outcome": outcome} for name, outcome in self._ended.items()}

    def crash(self):
        with self._restarting:
            self.end("client")
            self._start()

    def steps_in_doubt(self):
        return []

    def steps_waiting(self, arrivals):
        """Each has asked at least once."""
        return len({request.target for _, request in list(arrivals)})

    def _start(self):
        module, address = self.client
        argv = ["-m", f"tests.bench.compare.clients.{module}", address, self._first_retry_s]
        self.spawn("client", programs.rivals_python(), *argv)
        self.tell(**self._job)


class Temporal(Engine, contenders.Temporal):
    @property
    def client(self):
        return "orders_on_temporal", f"127.0.0.1:{self._port}"


class Dbos(Engine, contenders.DbosOnPostgres):
    @property
    def client(self):
        return "orders_on_dbos", self._url


CONTENDERS = {
    "handfast-serve": Handfast,
    "temporal": partial(Temporal, "ordinary"),
    "dbos-postgresql": Dbos,
    "dbos-patient": partial(Dbos, first_retry_s=SETTLE_S),
}
