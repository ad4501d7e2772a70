"""Time single runs across a hub and two sites whose links are slow, and print the milliseconds.

It uses only what the release's test support has too, so PYTHONPATH decides which Handfast is measured.
"""

import asyncio
import json
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue

from handfast import api
from tests.support.deployment import Clinic
from tests.support.network import SITES, Link, Network

_WARM_UP_RUNS = 3


def delay_links(one_way_s):
    """What is sent together arrives together, as on a long wire."""

    def deliver(under_way, sink):
        with suppress(OSError):
            for due, data in iter(under_way.get, None):
                time.sleep(max(0, due - time.monotonic()))
                sink.sendall(data)

    def relay(_, source, sink):
        under_way = SimpleQueue()
        threading.Thread(target=deliver, args=(under_way, sink), daemon=True).start()
        with suppress(OSError):
            while data := source.recv(1 << 16):
                under_way.put((time.monotonic() + one_way_s, data))
        under_way.put(None)

    Link._relay = relay


async def main(folder, round_trip_ms, runs):
    delay_links(round_trip_ms / 2000)
    latencies = []
    with Network(folder) as network:
        network.lay_out()
        for site in SITES:
            network.relay(site)
        await network.start_servers()
        network.serve()
        async with network.portal.connect() as session:
            for number in range(_WARM_UP_RUNS + runs):
                began = time.perf_counter()
                status = await api.run(session, network.parent, Clinic.params(referral_no=f"R-{number}"))
                latencies.append((time.perf_counter() - began) * 1000)
                assert status.outcome == "VERIFIED", status
        assert len(network.emr.records()) == len(network.billing.records()) == len(latencies)
    print(json.dumps(latencies[_WARM_UP_RUNS:]))


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])))
