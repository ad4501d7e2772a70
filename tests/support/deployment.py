"""A deployment in a temporary folder, driven as a user would drive it."""

import json
import os
import shutil
import subprocess
import textwrap
import time
from pathlib import Path

import yaml

from handfast import api
from handfast.demo import workspace
from handfast.services.site.bundles import Bundle
from handfast.services.site.config import SERVICES
from handfast.services.site.keyring import read_key
from tests.support import commands
from tests.support.admissions import sign_admission

HANDFAST = commands.HANDFAST


def eventually(condition, timeout=60):
    """The first true result of `condition`. The timeout only keeps a failure from hanging."""
    give_up_at = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < give_up_at, "the condition never held"
        time.sleep(0.02)
    return result


class Deployment:
    def __init__(self, folder: Path):
        self.folder = folder
        self.config = folder / "deploy.yaml"
        self.data_dir = folder / ".handfast"
        self.trust = self.data_dir / "trust.json"
        self.env = dict(os.environ)
        self._processes = []
        if not self.config.exists():
            self.config.write_text("approval: not_gated\nsystems: {}\n")
            api.init(self.config)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.kill()
            process.wait()

    def configure(self, **settings):
        """Change top-level settings of deploy.yaml. None removes one."""
        merged = yaml.safe_load(self.config.read_text()) | settings
        self.config.write_text(yaml.safe_dump({name: value for name, value in merged.items() if value is not None}))

    def write(self, name, text) -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def admit(self, name, **validity) -> str:
        """Sign `admissions/<name>.json` for the bundle in `<name>/`. Returns its id."""
        key = read_key(self.data_dir / "keys/qualifier.pem")
        admission = sign_admission(Bundle.read(self.folder / name).digest, key, **validity)
        self.write(f"admissions/{name}.json", admission.model_dump_json())
        return admission.payload.admission_id

    def admission_id(self, name) -> str:
        return json.loads((self.folder / f"admissions/{name}.json").read_text())["payload"]["admission_id"]

    def join(self, out, steps, **options) -> Path:
        """Write a process of admitted steps, replacing any in that folder."""
        shutil.rmtree(self.folder / out, ignore_errors=True)
        children = {step: self.folder / step for step in steps}
        admissions = {step: self.folder / f"admissions/{step}.json" for step in steps}
        return api.process(self.folder / out, children, admissions, **{"name": out} | options).parent

    def connect(self):
        return api.connect(self.config)

    def cli(self, *arguments, expect=0) -> subprocess.CompletedProcess:
        done = commands.run(arguments, self.folder, self.env)
        assert "Traceback" not in done.stderr, done.stderr
        assert expect is None or done.returncode == expect, done.stdout + done.stderr
        return done

    def start(self, *arguments) -> commands.Process:
        """A command in the background, killed when the test ends. `.output` is the file that it prints to."""
        output = self.folder / f"output-{len(self._processes)}.txt"
        with output.open("wb") as file:
            process = commands.start(arguments, self.folder, self.env, stdout=file, stderr=file)
        process.output = output
        self._processes.append(process)
        return process

    def serve(self, *services) -> commands.Process:
        return self.until_ready(self.start("serve", *services))

    def serve_apart(self, services=SERVICES) -> dict[str, commands.Process]:
        """Each service as a process of its own."""
        first, *others = services  # It starts the embedded server, so killing another leaves that up.
        processes = {first: self.serve(first)} | {name: self.start("serve", name) for name in others}
        return {name: self.until_ready(process) for name, process in processes.items()}

    @staticmethod
    def until_ready(process):
        def ready():
            printed = process.output.read_text()
            assert process.poll() is None, printed
            return any(line.startswith("ready") for line in printed.splitlines())

        eventually(ready)
        return process

    async def export(self, **options) -> list[dict]:
        """The log's lines, once they are seen to replay."""
        path = self.folder / "log.jsonl"
        async with self.connect() as session:
            await api.export(session, path)
        assert (await api.replay(path, self.trust, **options)).findings == []
        return [json.loads(line) for line in path.read_text().splitlines()[1:]]


class Clinic(Deployment):
    """Ground truth is `emr.records()` and `billing.records()`; `saves_received` counts requests."""

    def __init__(self, folder, emr, billing):
        workspace.lay_out(folder, emr, billing)
        super().__init__(folder)
        self.emr, self.billing = emr, billing
        self.parent = self.readmit(*workspace.STEPS)

    def readmit(self, *steps, **validity) -> Path:
        for step in steps:
            self.admit(step, **validity)
        return workspace.write_process(self.folder)

    def edit(self, step, old, new, *, readmit=True):
        path = self.folder / step / "capability.yaml"
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))
        if readmit:
            self.readmit(step)

    @staticmethod
    def params(**changes) -> dict[str, str]:
        return {"mrn": "00123", "referral_no": "R-1", "reason": "knee", "amount": "125.10"} | changes

    def arguments(self, **changes) -> list[str]:
        """The arguments of `handfast run`."""
        return ["run", "referral", *(f"--param={name}={value}" for name, value in self.params(**changes).items())]

    async def run(self, *, key=None, approval_mode=None, **changes) -> api.RunStatus:
        async with self.connect() as session:
            return await api.run(session, self.parent, self.params(**changes), key=key, approval_mode=approval_mode)


def outcomes(status: api.RunStatus) -> list[tuple]:
    return [(step.outcome, step.code) for step in status.steps]
