"""Client and worker share a process and a connection, as eager start requires."""

import asyncio
import sys
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from tests.bench.compare.clients.load import STEP_TIMEOUT_S, obey
from tests.bench.compare.clients.steps import save_and_check

step = activity.defn(save_and_check)


@workflow.defn
class Job:
    @workflow.run
    async def run(self, app: str, key: str, local: bool) -> str:
        execute = workflow.execute_local_activity if local else workflow.execute_activity
        timeout = timedelta(seconds=STEP_TIMEOUT_S)
        referral = await execute(step, args=[app, "referrals", key, key], start_to_close_timeout=timeout)
        await execute(step, args=[app, "charges", referral, key], start_to_close_timeout=timeout)
        return "completed"


async def main(app, server, local):
    client = await Client.connect(server)
    eager_starts = 0

    async def run(key):
        nonlocal eager_starts
        handle = await client.start_workflow(
            Job.run, args=[app, key, local], id=key, task_queue="job", request_eager_start=local
        )
        eager_starts += getattr(handle, "__temporal_eagerly_started")
        return await handle.result()

    async def rejoin(key):
        return await client.get_workflow_handle(key).result()

    runner = UnsandboxedWorkflowRunner()
    async with Worker(client, task_queue="job", workflows=[Job], activities=[step], workflow_runner=runner):
        # Only a worker that is up can take an eager start, and a server may decline them all in silence.
        for attempt in range(50):
            if local and not eager_starts:
                await run(f"eager-{client.identity}-{attempt}".replace("@", "-"))
        assert eager_starts or not local, "the server starts no workflow eagerly"
        await obey(run, rejoin)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], sys.argv[2], sys.argv[3] == "local"))
