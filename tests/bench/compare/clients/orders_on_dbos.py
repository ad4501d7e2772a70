"""DBOS's own retries, with enough attempts to outlast Handfast's `patience`. Its default of three ends in seconds."""

import asyncio
import sys

from dbos import DBOS, SetWorkflowID

from tests.bench.compare.clients import work_order

DATABASE, FIRST_RETRY_S = sys.argv[1], float(sys.argv[2])

retried = DBOS.step(retries_allowed=True, interval_seconds=FIRST_RETRY_S, max_attempts=11)
steps = {function: retried(function) for function in work_order.STEPS}


@DBOS.workflow()
async def job(order: dict) -> str:
    return await work_order.process(lambda function, *arguments: steps[function](*arguments), order)


async def main():
    DBOS(config={"name": "job", "system_database_url": DATABASE, "enable_otlp": False, "log_level": "ERROR"})
    DBOS.launch()

    async def run(key, order):
        with SetWorkflowID(key):
            handle = await DBOS.start_workflow_async(job, order)
        return await handle.get_result()

    await work_order.work_through(run)


if __name__ == "__main__":
    asyncio.run(main())
