"""How quick the console and `status` are with many runs in the log.

    python -m tests.bench.console fill FOLDER [RUNS]
    python -m tests.bench.console measure FOLDER

`fill` writes signed events straight to a real server's log, with no app behind them. To keep that to minutes, one run
in fifty makes both of its saves (12 entries), and the others are cancelled at once (3 entries).
"""

import asyncio
import os
import statistics
import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

import httpx
import nats

from handfast.contracts.encoding import sha256
from handfast.contracts.receipts.parent import Receipt
from handfast.contracts.trust import Role
from handfast.demo import apps
from handfast.events.log import bodies
from handfast.events.log.signing import EMPTY_CHAIN, Event, sign
from handfast.events.log.slots import RUN_ID, Address, Slot
from handfast.events.run import transitions
from handfast.events.run.beginning import begin
from handfast.events.run.causes import causes
from handfast.events.run.sealing import Opened, RunKeys, Secret
from handfast.operations.plans.loading import plan_for
from handfast.services.nats.jetstream import KEY_HEADER, SIGNATURE_HEADER, JetStreamStore
from handfast.services.site.config import Config
from handfast.services.site.keyring import Keyring
from tests.support.deployment import Clinic, Deployment
from tests.support.history import UNGATED
from tests.support.servers import plain_server


class Writer:
    def __init__(self, clinic):
        settings = Config.load(clinic.config).settings
        self.keys, self.plan = Keyring(settings), plan_for(settings, clinic.parent)
        self.trust = self.keys.trust()
        self.signers = {role: self.keys.signing(role) for role in Role}
        self.people = {name: key for name, key in self.trust.keys.items() if key.role == Role.PERSON}
        self.outbox, self.seq, self.chain = [], 0, EMPTY_CHAIN
        self.logged = self.append(Address(Slot.PLAN, mark=f"{self.plan.digest}-0"), bodies.PlanLogged(plan=self.plan))

    def append(self, address, body):
        key, now = self.signers[body.allowed_roles[0]], datetime.now(UTC)
        self.seq += 1
        entry = sign(body, address, key, now)._replace(seq=self.seq)
        self.chain = entry.chained(self.chain)
        headers = {"Nats-Expected-Last-Subject-Sequence": "0", KEY_HEADER: key.id, SIGNATURE_HEADER: entry.signature}
        self.outbox.append((entry.subject, entry.data, headers))
        return Event(self.seq, address, sha256(entry.data), key.id, self.trust.keys[key.id], now, body, now)

    def record(self, run, step, body):
        address = (step or run).address(body.slot)
        event = self.append(address, body.model_copy(update={"causes": causes(run, address, body)}))
        transitions.evolve(run, event, self.trust, ())

    def run(self, number):
        run_id, secret = sha256(b"%d" % number)[:32], Secret.generate()
        keys = RunKeys.seal(secret, self.plan, self.people).model_dump_json().encode()
        self.outbox.append((f"hfkeys.{run_id}.0", keys, None))
        texts = Clinic.params(mrn=f"{number:06}", referral_no=f"R-{number:06}")
        request = bodies.Requested(
            causes=(self.logged.digest,),
            plan_at=self.logged.seq,
            terms=UNGATED,
            inputs={name: secret.seal(Opened.new(name, "text", text)) for name, text in texts.items()},
            inputs_tag=EMPTY_CHAIN,
            keys_at=number,
            keys_digest=sha256(keys),
        )
        run = begin(self.append(Address(Slot.REQUEST, run_id), request), self.plan, None)
        if number % 50:
            self.record(run, None, bodies.Stopped())
        for step in () if number % 50 else run.steps.values():
            fact = {"patient_id": secret.for_step(step.name).seal(Opened.new("patient_id", "text", "P-1"))}
            inputs = {name: source.sealed for name, source in run.sources(step).items()}
            for body in (
                bodies.Permitted(inputs=inputs, scope=bodies.ScopeTag(key_id="bench", tag=EMPTY_CHAIN)),
                bodies.BaselineTaken(identified="", snapshot=""),
                bodies.Claimed(nonce="bench"),
                bodies.Acted(status="replied", model_calls=0),
                bodies.Checked(verdict="confirmed", rank=1, facts=fact),
            ):
                self.record(run, step, body)
        self.record(run, None, bodies.ReceiptSigned(receipt=Receipt.sign(run.statement, self.signers[Role.RECEIPT])))


async def write_log(clinic, url, runs):
    connection, writer = await nats.connect(url), Writer(clinic)
    store = JetStreamStore(connection)
    await store.create()
    for number in range(1, runs + 1):
        writer.run(number)
        if number % 500 == 0 or number == runs:
            checkpoint = bodies.Checkpoint(through=writer.seq, chain=writer.chain, live=())
            writer.append(Address(Slot.CHECKPOINT, mark=str(number)), checkpoint)
            for subject, data, headers in writer.outbox:
                await connection.publish(subject, data, headers=headers)
            writer.outbox.clear()
            while await store.end() < writer.seq:
                await asyncio.sleep(0.01)
    await connection.close()
    print(f"{runs:,} runs, {writer.seq:,} entries")


def fill(folder, runs="100000"):
    folder.mkdir()
    with apps.emr(folder) as emr, apps.billing(folder) as billing:
        clinic = Clinic(folder, emr, billing)
    with plain_server(clinic) as server:
        asyncio.run(write_log(clinic, server.url, int(runs)))


def cpu_seconds(process):
    user, system = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def measure(folder):
    def once(what, work):
        began, cpu = time.monotonic(), os.times().children_user
        result = work()
        used = os.times().children_user - cpu
        print(f"{what}: {time.monotonic() - began:.1f} s" + f" ({used:.1f} s of CPU)" * bool(used), flush=True)
        return result

    def page(address, holds):
        times = []
        for _ in range(21):
            began = time.monotonic()
            assert holds in client.get(address).raise_for_status().text
            times.append((time.monotonic() - began) * 1000)
        print(f"{address}: first {times[0]:.0f} ms, median {statistics.median(times):.0f} ms", flush=True)

    def command(*arguments):
        process = deployment.start(*arguments)
        assert process.wait() == 0, process.output.read_text()
        return process.output.read_text()

    with Deployment(folder) as deployment, plain_server(deployment), httpx.Client(timeout=120) as client:
        (deployment.data_dir / "runs.db").unlink(missing_ok=True)
        once("rebuilding the list", lambda: command("status", "--last=1"))
        once("status --last 50", lambda: command("status", "--last=50"))
        listed = [line for line in once("status", lambda: command("status")).splitlines() if RUN_ID.match(line[:32])]
        assert not any("Running" in line for line in listed)
        print(f"{len(listed):,} runs; runs.db is {(deployment.data_dir / 'runs.db').stat().st_size >> 20} MiB")

        def sign_in():
            console = deployment.until_ready(deployment.start("console", "--port=0"))
            link = console.output.read_text().split()[-1]
            client.base_url = link.partition("/sign-in")[0]
            client.get(link)
            return console

        def opened_all():
            before = cpu_seconds(console)
            while "So far this covers" in client.get("/runs?q=knee&process=none").text:
                time.sleep(0.5)
            print(f"(the console used {cpu_seconds(console) - before:.1f} s of CPU)", end=" ")

        console = sign_in()
        once("from the first sign-in ever until a search covers every run", opened_all)
        console.terminate()
        console.wait()
        console = sign_in()
        once("from a sign-in at a restarted console until then", opened_all)
        print(f"runs.db is now {(deployment.data_dir / 'runs.db').stat().st_size >> 20} MiB")
        page("/runs", listed[-1][:32])
        page("/", "Inbox")
        page("/runs?before=1000", "R-000")
        page("/runs?q=no-such-value", "No run matches")
        page("/runs?state=VERIFIED", "Done and checked")
        page("/runs?q=R-000001", listed[0][:32])
        page("/runs?q=knee", listed[-1][:32])
        page(f"/runs/{listed[49][:32]}", "Timeline")
        memory = subprocess.check_output(["ps", "-o", "rss=", "-p", str(console.pid)])
        print(f"the console's memory: {int(memory) >> 10} MiB; load average {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    {"fill": fill, "measure": measure}[sys.argv[1]](Path(sys.argv[2]).absolute(), *sys.argv[3:])
