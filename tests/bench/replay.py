"""Peak memory and rate of `handfast replay` on a long log: `python -m tests.bench.replay [EVENTS]`.

The log is made without NATS, by signing copies of one two-step run, a hundred of them open at a time.
"""

import os
import secrets
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import orjson

from handfast.contracts.encoding import b64, sha256, unb64
from handfast.contracts.keys import dsse_message
from handfast.contracts.receipts import parent as receipt
from handfast.contracts.trust import Role
from handfast.events.audit import export
from handfast.events.log.bodies import Checkpoint
from handfast.events.log.signing import PAYLOAD_TYPE, Entry, sign
from handfast.events.log.slots import Address, Slot
from tests.support.history import START, History, key

OPEN_AT_ONCE = 100
KEYS = {key(role).id: key(role) for role in Role}


def copy_of(entries, run_id):
    """A run's entries under a new id and scope, each naming the new digests of its causes."""
    names = {run_id: secrets.token_hex(16), sha256(b"a patient"): secrets.token_hex(32)}

    def renamed(data):
        for old, new in names.items():
            data = data.replace(old.encode(), new.encode())
        return data

    for entry in entries:
        signer, data = KEYS[entry.key_id], renamed(entry.data)
        if ".receipt." in entry.subject:
            event = orjson.loads(data)
            envelope = event["data"]["receipt"]
            payload = renamed(unb64(envelope["payload"]))
            envelope["payload"] = b64(payload)
            envelope["signatures"][0]["sig"] = signer.sign(dsse_message(receipt.PAYLOAD_TYPE, payload))
            data = orjson.dumps(event)
        names[sha256(entry.data)] = sha256(data)
        subject = renamed(entry.subject.encode()).decode()
        yield Entry(0, subject, entry.key_id, signer.sign(dsse_message(PAYLOAD_TYPE, data)), data)


def write_log(folder, events):
    model = History()
    model.request()
    model.save("intake")
    model.save("posting")
    model.receipt()
    (folder / "trust.json").write_text(model.trust.model_dump_json())
    plan, *run = model.entries
    seq, chain = 0, "0" * 64

    def checkpoint(mark):
        body = Checkpoint(through=seq, chain=chain, live=())
        return sign(body, Address(Slot.CHECKPOINT, mark=mark), key("receipt"), START)

    def entries():
        yield plan
        while seq < events:
            for same_stage in zip(*(copy_of(run, model.run.id) for _ in range(OPEN_AT_ONCE)), strict=True):
                yield from same_stage
            yield checkpoint(str(seq))

    with (folder / "log.jsonl").open("wb") as file:
        file.write(export.header_line())
        for entry in entries():
            seq += 1
            chain = entry._replace(seq=seq).chained(chain)
            file.write(export.entry_line(entry._replace(seq=seq)))
        file.write(export.entry_line(checkpoint(export.CLOSING_MARK + "0"), closing=True))
    return seq


def main(events):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        count = write_log(folder, events)
        print(f"{count:,} entries, {(folder / 'log.jsonl').stat().st_size / 1e6:,.0f} MB", flush=True)
        started = time.monotonic()
        command = ["replay", "log.jsonl", "--trust", "trust.json", "--report", "report.html"]
        replay = subprocess.Popen([sys.executable, "-m", "handfast.cli", *command], cwd=folder)
        _, status, usage = os.wait4(replay.pid, 0)
        wall, cpu = time.monotonic() - started, usage.ru_utime + usage.ru_stime
    print(f"peak memory {usage.ru_maxrss * 1024 / 1e6:.0f} MB; {wall:.0f} s in all, {cpu:.0f} s of CPU")
    print(f"{count / wall:,.0f} entries a second; {count / cpu:,.0f} a CPU second; load {os.getloadavg()[1]:.1f}")
    return os.waitstatus_to_exitcode(status)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000))
