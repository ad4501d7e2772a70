"""Ordinary activities, under Temporal's default retry policy but for the first interval, which is given."""

import asyncio
import sys
from contextlib import suppress
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.common import RetryPolicy, WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from tests.bench.compare.clients import work_order

SERVER, FIRST_RETRY_S = sys.argv[1], float(sys.argv[2])


@workflow.defn
class WorkOrder:
    @workflow.run
    async def run(self, order: dict) -> str:
        def step(function, *arguments):
            return workflow.execute_activity(
                function,
                args=arguments,
                start_to_close_timeout=timedelta(seconds=2 * work_order.REQUEST_TIMEOUT_S),
                retry_policy=RetryPolicy(initial_interval=timedelta(seconds=FIRST_RETRY_S)),
            )

        return await work_order.process(step, order)


async def main():
    client = await Client.connect(SERVER)

    starting = asyncio.Semaphore(16)  # A thousand at once can time out on the development server.

    async def run(key, order):
        once = WorkflowIDReusePolicy.REJECT_DUPLICATE
        async with starting:
            with suppress(WorkflowAlreadyStartedError):
                await client.start_workflow(WorkOrder.run, order, id=key, task_queue="job", id_reuse_policy=once)
        return await client.get_workflow_handle(key).result()

    steps, runner = [activity.defn(step) for step in work_order.STEPS], UnsandboxedWorkflowRunner()
    async with Worker(client, task_queue="job", workflows=[WorkOrder], activities=steps, workflow_runner=runner):
        await work_order.work_through(run)


if __name__ == "__main__":
    asyncio.run(main())
