"""`python -m tests.bench.lists`: what a list of 50 items costs, and one of 500."""

import asyncio
import tempfile
import time
from pathlib import Path

from handfast import api
from tests.support.shop import Shop, ShopApp


async def measure(count):
    with tempfile.TemporaryDirectory() as folder, ShopApp() as app, Shop(Path(folder), app) as shop:
        parts = [{"sku": f"part-{number}", "count": 1} for number in range(count)]
        async with shop.connect() as session:
            await api.run(session, shop.parent, shop.params(order_no="warm-up"))
            began, cpu = time.monotonic(), time.thread_time()
            status = await api.run(session, shop.parent, shop.params(parts=parts), on_progress=lambda status: None)
            seconds, cpu = time.monotonic() - began, time.thread_time() - cpu
            await api.export(session, log := Path(folder, "run.jsonl"), run_id=status.run_id)
        assert (status.outcome, len(app.tables["lines"])) == ("VERIFIED", count + 2)
        print(f"{count:5} items  {seconds:6.1f} s  {cpu:6.2f} s of CPU  {log.stat().st_size / 1e6:5.2f} MB of log")


if __name__ == "__main__":
    for items in (50, 500):
        asyncio.run(measure(items))
