"""A deployment whose log already holds many runs.

The runs are built by the tests' `History`, so each event is sealed, signed and passed by the real ledger,
but no system is called. They are loaded into a real store with fsync off, and the result is cached.
"""

import asyncio
import json
import multiprocessing
import secrets
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

from faststream.nats import NatsBroker

from handfast.contracts.encoding import sha256
from handfast.contracts.trust import Role
from handfast.events.log.bodies import BODIES, Checkpoint
from handfast.events.log.signing import EMPTY_CHAIN, sign
from handfast.events.log.slots import Address, Slot
from handfast.events.run.sealing import RunKeys, Secret
from handfast.events.views import notices
from handfast.services.nats.jetstream import JetStreamStore
from handfast.services.nats.notice_stream import NoticeStream
from handfast.services.nats.server_binary import find_server
from tests.support import history
from tests.support.deployment import Deployment
from tests.support.outside import cached

_BATCH = 80  # Runs between checkpoints: about as many entries as the receipt service leaves between its own.


class _NewRuns(history.History):
    def entries_of(self, run_id):
        return []


def copy_into(folder: Path, runs: int) -> Path:
    built = cached(f"log-{runs}-{_format()}", partial(_build, runs))
    shutil.copytree(built, folder, dirs_exist_ok=True)
    return folder


def _format() -> str:
    """Changes with the events' shapes, the slots, the server or this file, but not with mere tuning."""
    _, _, sample = _batch(history.referral(), range(1))
    parts = [
        {slot: body.model_json_schema() for slot, body in BODIES.items()},
        [(Address.parse(entry.subject).slot, len(entry.data)) for entry in sample],
        subprocess.check_output([find_server(), "--version"], text=True),
        Path(__file__).read_text(),
    ]
    return sha256(json.dumps(parts, sort_keys=True).encode())[:12]


def _batch(plan, numbers):
    """The plan's entry, which is the same in every batch, and the sealed keys and entries of these runs."""
    log, keys = _NewRuns(), []
    for number in numbers:
        run_id, log._secret = secrets.token_hex(16), Secret.generate()
        sealed = RunKeys.seal(log._secret, plan, log.trust.keys).model_dump_json().encode()
        keys.append((run_id, sealed))
        log.request(plan, run_id=run_id, keys_at=number + 1, keys_digest=sha256(sealed))
        for step in plan.steps:
            log.save(step)
        log.receipt()
        assert log.outcome == "VERIFIED" and not log.rejections
    return log.entries[0], keys, log.entries[1:]


def _build(runs, folder):
    print(f"Filling a log with {runs:,} runs, to be kept in {folder}.", file=sys.stderr)
    deployment = Deployment(folder)
    for name in (*Role, "qualifier"):
        (deployment.data_dir / f"keys/{name}.pem").write_bytes(history.key(name).to_pem())
    deployment.trust.write_text(history.trust().model_dump_json(by_alias=True))
    deployment.cli("status")  # Makes the streams, and the server's configuration.
    store = deployment.data_dir / "nats"
    config = json.loads((store / "server.conf").read_text())
    del config["jetstream"]["sync_interval"]
    (store / "filling.conf").write_text(json.dumps(config))
    endpoint = json.loads((store / "endpoint.json").read_text())
    batches = [range(start, min(start + _BATCH, runs)) for start in range(0, runs, _BATCH)]
    argv = [find_server(), "--config", "filling.conf"]
    with multiprocessing.Pool() as pool, subprocess.Popen(argv, cwd=store, stderr=subprocess.DEVNULL) as server:
        try:
            asyncio.run(_load(endpoint, pool.imap(partial(_batch, history.referral()), batches)))
        finally:
            server.terminate()


async def _load(endpoint, batches):
    async def not_up_yet(_):
        pass

    url = f"nats://handfast:{endpoint['token']}@127.0.0.1:{endpoint['port']}"
    broker = NatsBroker(url, reconnect_time_wait=0.2, error_cb=not_up_yet, logger=None)
    connection = await broker.connect()
    store, position, chain, stored_keys = JetStreamStore(connection), 0, EMPTY_CHAIN, 0
    store._js = connection.jetstream(timeout=600)  # A whole batch waits in line, perhaps on a busy machine.

    async def append(entries):
        nonlocal position, chain
        for entry, seq in zip(entries, await asyncio.gather(*map(store.append, entries)), strict=True):
            position += 1
            assert seq == position
            chain = entry._replace(seq=seq).chained(chain)

    for plan, keys, entries in batches:
        places = await asyncio.gather(*(store.put_keys(*sealed) for sealed in keys))
        assert places == list(range(stored_keys + 1, stored_keys + len(keys) + 1))
        stored_keys += len(keys)
        await append(entries if position else [plan, *entries])
        checkpoint = Checkpoint(through=position, chain=chain, live=())
        address = Address(Slot.CHECKPOINT, mark=secrets.token_hex(8))
        await append([sign(checkpoint, address, history.key("receipt"), history.START)])
    # As in a log that was served. Without a heartbeat, the receipt service would search all of it for missed notices.
    board, last = NoticeStream(broker), await store.at(position)
    await store.create_notices()
    heartbeat = notices.heartbeat(history.START, position, sha256(last.data), history.START)
    await board.post(heartbeat, history.key("receipt"))
    await connection.close()
