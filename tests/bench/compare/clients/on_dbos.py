"""Workflows are called directly, which is DBOS's fastest way: no queue, and no polling for the result."""

import asyncio
import sys

from dbos import DBOS, SetWorkflowID

from tests.bench.compare.clients.load import obey
from tests.bench.compare.clients.steps import save_and_check

step = DBOS.step()(save_and_check)


@DBOS.workflow()
async def job(app: str, key: str) -> str:
    referral = await step(app, "referrals", key, key)
    await step(app, "charges", referral, key)
    return "completed"


async def main(app, database):
    config = {"name": "job", "system_database_url": database, "enable_otlp": False, "log_level": "WARNING"}
    DBOS(config=config | {"db_engine_kwargs": {"pool_pre_ping": False}})
    DBOS.launch()

    async def run(key):
        with SetWorkflowID(key):
            return await job(app, key)

    async def rejoin(key):
        return await (await DBOS.retrieve_workflow_async(key)).get_result()

    await obey(run, rejoin)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
