"""Prints every halt, with those that happened while it was away. Usage: monitor.py URL USER PASSWORD"""

import asyncio
import sys

from faststream import AckPolicy, FastStream
from faststream.nats import JStream, NatsBroker
from faststream.nats.security import NatsUserPassword

from handfast.api import Notice

url, user, password = sys.argv[1:]
broker = NatsBroker(url, security=NatsUserPassword(user, password), max_reconnect_attempts=-1, logger=None)
app = FastStream(broker, logger=None)
stream = JStream("HANDFAST_NOTICES", declare=False)


@broker.subscriber(
    "handfast.notices.halt.*", stream=stream, durable="pager", pull_sub=True, ack_policy=AckPolicy.NACK_ON_ERROR
)
async def page(notice: Notice):
    print(notice.data.run_id, notice.data.step, notice.data.code, flush=True)


@app.after_startup
async def ready():
    print("listening", flush=True)


asyncio.run(app.run())
