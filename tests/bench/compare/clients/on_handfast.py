import asyncio
import sys

from handfast import api
from tests.bench.compare.clients.load import obey


async def main(keyed):
    async with api.connect() as session:

        async def run(key):
            status = await api.run(session, "job", {"owner": key, "run": key}, key=key if keyed else None)
            stops = (step.code for step in status.steps if step.code and step.outcome != "VERIFIED")
            return f"{status.outcome} ({code})" if (code := next(stops, None)) else status.outcome

        await obey(run, run)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1] == "keyed"))
