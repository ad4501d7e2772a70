"""Prints every halt, with those that happened while it was away. Usage: monitor.py URL USER PASSWORD"""

import asyncio
import json
import sys
from contextlib import suppress

import nats


async def main(url, user, password):
    connection = await nats.connect(url, user=user, password=password, max_reconnect_attempts=-1)
    js = connection.jetstream()
    halts = await js.pull_subscribe("handfast.notices.halt.*", durable="pager", stream="HANDFAST_NOTICES")
    print("listening", flush=True)
    seen = set()
    while True:
        with suppress(TimeoutError):
            for message in await halts.fetch():
                notice = json.loads(message.data)
                if notice["id"] not in seen:
                    seen.add(notice["id"])
                    print(notice["data"]["run_id"], notice["data"]["step"], notice["data"]["code"], flush=True)
                await message.ack()


asyncio.run(main(*sys.argv[1:]))
