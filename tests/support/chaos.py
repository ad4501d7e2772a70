"""Runs work through real processes while they are killed and paused, then asks the apps what was saved."""

import asyncio
import json
import random
import signal
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import nats.errors

from handfast import api
from handfast.demo import apps
from handfast.events.log.slots import Address, Slot
from tests.support.network import Network

ACTION_TIMEOUT_S = 3
STUCK_AFTER_S = 280
RUNS_A_PATIENT = 2  # So that runs also contend for scopes.


@dataclass
class Report:
    outcomes: Counter = field(default_factory=Counter)
    stops: Counter = field(default_factory=Counter)  # Of steps, by outcome, code and whether the save was sent.
    faults: Counter = field(default_factory=Counter)
    recovered: int = 0  # Steps whose executor never reported, and which a read verified all the same.
    violations: list = field(default_factory=list)


@dataclass
class _Replica:
    host: object
    services: tuple
    process: object = None
    busy: bool = False

    def start(self):
        self.process = self.host.start("serve", *self.services)

    @property
    def ready(self):
        return "ready" in self.process.output.read_text()


class Chaos:
    def __init__(self, folder: Path, *, runs, seed, at_once, apart, runs_a_fault, faults_a_leader_kill):
        """With `apart`, each service is a process of its own. Faults follow progress, not the clock."""
        self.network = Network(folder, nodes=3)
        self.runs, self.at_once, self.apart = runs, at_once, apart
        self.runs_a_fault, self.faults_a_leader_kill = runs_a_fault, faults_a_leader_kill
        self.random = random.Random(seed)
        self.report = Report()
        self.statuses = {}
        self.enough = asyncio.Event()  # Once set, no more runs are submitted, and those so far are judged.
        self._one_node_down = asyncio.Lock()

    async def run(self) -> Report:
        with self.network as network:
            self._prepare(network.lay_out())
            await network.start_servers()
            self._start_replicas(network)
            async with asyncio.TaskGroup() as self._faults, network.portal.connect() as session:
                keeper = asyncio.create_task(self._restart_the_exited())
                numbers = iter(range(self.runs))
                await asyncio.gather(*(self._submit(session, numbers) for _ in range(self.at_once)))
            audit = await network.audit()
            keeper.cancel()
            self._judge(audit)
        return self.report

    def _prepare(self, network):
        for step in ("intake", "posting"):
            path = network.author / step / "capability.yaml"
            path.write_text(path.read_text().replace("timeout: 10", f"timeout: {ACTION_TIMEOUT_S}"))
        network.admit()
        for patient in range(self.runs // RUNS_A_PATIENT + 1):
            network.emr.sql("insert into patients values (?, ?)", f"C-{patient}", f"M-{patient}")
            network.billing.sql("insert into accounts (patient_id) values (?)", f"C-{patient}")

        def dawdles(commit):  # Widens the moments before and after a commit, where a kill does most harm.
            time.sleep(random.uniform(0, 0.05))
            reply = apps.behaves(commit)
            time.sleep(random.uniform(0, 0.05))
            return reply

        network.emr.behaviour = network.billing.behaviour = dawdles

    def _start_replicas(self, network):
        places = [(host, ("admission", "receipt")) for host in network.hub[:2]]
        places += [(host, ("executor", "verifier")) for host in (network.clinic, network.office)] * 2
        self.replicas = [
            _Replica(host, services)
            for host, pair in places
            for services in ([(name,) for name in pair] if self.apart else [pair])
        ]
        for replica in self.replicas:
            replica.start()
        for replica in self.replicas:
            replica.host.until_ready(replica.process)

    async def _submit(self, session, numbers):
        for number in numbers:
            if self.enough.is_set():
                return
            if number and number % self.runs_a_fault == 0:
                kills_leader = (number // self.runs_a_fault) % self.faults_a_leader_kill == 0
                self._faults.create_task(self._kill_leader() if kills_leader else self._hurt_a_service())
            params = {
                "mrn": f"M-{number // RUNS_A_PATIENT}",
                "referral_no": f"R-{number}",
                "reason": "knee",
                "amount": f"{number}.25",
            }
            while number not in self.statuses:
                try:
                    async with asyncio.timeout(STUCK_AFTER_S):
                        status = await api.run(session, self.network.parent, params, key=f"R-{number}")
                except api.Refusal as refusal:
                    if refusal.code != "nats.unavailable":  # Its remedy is to repeat the command with its key.
                        raise
                    self.report.faults["submissions repeated"] += 1
                else:
                    assert status.outcome is not None, status
                    self.statuses[number] = status

    async def _hurt_a_service(self):
        await asyncio.sleep(self.random.uniform(0, 0.3))
        if not (healthy := [replica for replica in self.replicas if not replica.busy and replica.ready]):
            return
        replica = self.random.choice(healthy)
        replica.busy = True
        if self.random.random() < 0.5:
            self.report.faults["services killed"] += 1
            replica.process.kill()
            replica.process.wait()
            await asyncio.sleep(self.random.uniform(0, 1))
            replica.start()
        else:
            self.report.faults["services paused"] += 1
            replica.process.send_signal(signal.SIGSTOP)
            await asyncio.sleep(self.random.uniform(0.2, 2 * ACTION_TIMEOUT_S + 1))  # Some outlast the deadline.
            replica.process.send_signal(signal.SIGCONT)
        replica.busy = False

    async def _kill_leader(self):
        async with self._one_node_down:
            leader = await self._leader_of_three()
            self.report.faults["leaders killed"] += 1
            leader.kill_server()
            await asyncio.sleep(self.random.uniform(1, 6))
            await asyncio.to_thread(leader.start_server)

    async def _leader_of_three(self):
        """Waits until all three nodes are current: losing two is an outage, and not what is tried here."""
        while True:
            with suppress(nats.errors.Error, TimeoutError, KeyError):
                cluster = await self.network.cluster()
                if [peer["current"] for peer in cluster["replicas"]] == [True, True]:
                    return self.network.hosts[cluster["leader"]]
            await asyncio.sleep(0.2)

    async def _restart_the_exited(self):
        """A service that starts while the log is away gives up, and a supervisor starts it again."""
        while True:
            await asyncio.sleep(0.5)
            for replica in self.replicas:
                if not replica.busy and replica.process.poll() is not None:
                    if replica.ready:
                        self.report.violations.append(f"a service exited: {replica.process.output.read_text()}")
                    self.report.faults["starts given up"] += 1
                    replica.start()

    def _judge(self, audit):
        network, report = self.network, self.report
        report.violations += [f"replay: {finding}" for finding in audit.findings]
        lines = [json.loads(line) for line in (network.folder / "log.jsonl").read_text().splitlines()[1:]]
        addresses = [Address.parse(line["subject"]) for line in lines]
        receipts = Counter(address.run for address in addresses if address.slot == Slot.RECEIPT)
        if receipts != Counter(status.run_id for status in self.statuses.values()):
            report.violations.append("the receipts are not one for each run")
        for number, status in self.statuses.items():
            report.outcomes[str(status.outcome)] += 1
            patient, name = f"C-{number // RUNS_A_PATIENT}", f"R-{number}"
            wanted = (
                (network.emr, "number", {"patient_id": patient, "number": name, "reason": "knee"}),
                (network.billing, "reference", {"patient_id": patient, "reference": name, "amount": f"{number}.25"}),
            )
            for step, (app, key, record) in zip(status.steps, wanted, strict=True):
                sent = sum(save[key] == name for save in app.saves_received)
                stored = [{column: row[column] for column in record} for row in app.records(**{key: name})]
                if problem := broken_promise(step.outcome, sent, stored, record):
                    report.violations.append(f"run {status.run_id}, step {step.name}: {problem}")
                if step.outcome == "VERIFIED":
                    report.recovered += "did not report" in (step.action or "")
                elif step.outcome != "NOT_STARTED":
                    report.stops[f"{step.outcome} {step.code}, {'sent' if sent else 'not sent'}"] += 1


def broken_promise(outcome, sent, stored, record):
    if sent > 1:
        return f"it was sent {sent} times"
    if outcome == "VERIFIED" and stored != [record]:
        return "it is VERIFIED, and the app does not hold exactly its record"
    if outcome in ("HALTED_BEFORE_EFFECT", "NOT_STARTED") and sent:
        return f"it is {outcome}, and was sent"
    return None
