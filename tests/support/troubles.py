"""The ways in which a trouble reaches an operator, and a disk that is small enough to fill."""

import asyncio
import errno
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import httpx
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from handfast import api
from handfast.events.views.troubles import KINDS
from handfast.services.runtime.worker import background
from tests.support.ports import free_port

ALERTS = Path(__file__).parents[2] / "deploy/alerts.yaml"


async def when(ask):
    """The first true answer. The timeout only keeps a failure from hanging."""
    async with asyncio.timeout(90):
        while not (answer := await ask()):
            await asyncio.sleep(0.1)
    return answer


async def notice(heard, kind, code, about):
    async def found():
        return next((one.data for one in heard if (one.data.kind, one.data.code, one.data.about) == wanted), None)

    wanted = kind, code, about
    data = await when(found)
    assert kind == "recovery" or data.remedy == KINDS[code].remedy
    return data


async def doctor(deployment):
    async with deployment.connect() as session:
        return {check.name: check for check in await api.diagnose(session)}


class Endpoints(httpx.AsyncClient):
    async def samples(self):
        families = text_string_to_metric_families((await self.get("/metrics")).text)
        return [sample for family in families for sample in family.samples]

    async def value(self, name, **labels):
        return next((one.value for one in await self.samples() if (one.name, one.labels) == (name, labels)), None)

    async def readiness(self, problem):
        """The answer of `/readyz`, once every service gives this code."""

        async def answer():
            reply = await self.get("/readyz")
            return reply if set(reply.json()["services"].values()) == {problem} else None

        reply = await when(answer)
        assert reply.status_code == (200 if problem == "ready" else 503)
        return reply.json()

    async def fires(self, alert, code, about):
        """See the metric rise, and Prometheus fire the shipped rule on what was scraped."""
        await when(lambda: self.value("handfast_trouble", code=code, about=about))
        series = [
            {"series": one.name + _selector(one.labels), "values": f"{one.value}x10"}
            for one in await self.samples()
            if one.name == "handfast_trouble"
        ]
        firing = "count(ALERTS" + _selector({"alertname": alert, "alertstate": "firing", "about": about}) + ")"
        expected = {"expr": firing, "eval_time": "9m", "exp_samples": [{"labels": "{}", "value": 1}]}
        test = {
            "rule_files": [str(ALERTS)],
            "tests": [{"interval": "1m", "input_series": series, "promql_expr_test": [expected]}],
        }
        (file := self.folder / "alert_test.yaml").write_text(yaml.safe_dump(test))
        await asyncio.to_thread(subprocess.run, ["promtool", "test", "rules", file], check=True)


def _selector(labels):
    return "{" + ",".join(f'{name}="{value}"' for name, value in labels.items()) + "}"


@asynccontextmanager
async def serving(deployment, *services):
    """Services in this process. Gives a client of their `/readyz` and `/metrics`."""
    address, ready = f"127.0.0.1:{free_port()}", asyncio.Event()
    async with (
        deployment.connect() as session,
        background(api.serve(session, services, listen=address, on_ready=ready.set)),
        Endpoints(base_url=f"http://{address}", timeout=60, trust_env=False) as endpoints,
    ):
        endpoints.folder = deployment.folder
        await asyncio.wait_for(ready.wait(), 60)
        yield endpoints


class Disk:
    def __init__(self, path):
        self.path, self._filler = path, path / "filler"

    def fill(self, leaving=0):
        with pytest.raises(OSError, match=f"Errno {errno.ENOSPC}"), self._filler.open("ab", buffering=0) as file:
            for _ in range(1000):
                file.write(bytes(1 << 20))
        with self._filler.open("ab") as file:
            file.truncate(file.tell() - leaving)

    def clear(self):
        self._filler.unlink()


@contextmanager
def small_disk(folder, size):
    """A real file system, which a process of ours holds in a mount namespace of its own. It needs no root."""
    if sys.platform != "linux":
        pytest.skip("the small disk is a tmpfs")
    (mount := folder / "disk").mkdir()
    command = ["bwrap", "--dev-bind", "/", "/", "--size", str(size), "--tmpfs", mount, "sh", "-c", "echo $$; read _"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        yield Disk(Path(f"/proc/{int(holder.stdout.readline())}/root{mount}"))
