"""A hub and two sites that the release set up and runs, and an operator who follows the page on upgrading."""

import asyncio
import re
import shlex
import shutil

import yaml

from handfast.contracts.trust import QUALIFY_WORKFLOW
from handfast.services.site.bundles import Bundle
from handfast.services.site.keyring import read_key
from tests.support.admissions import sign_admission
from tests.support.deployment import Deployment
from tests.support.network import SITES, Network
from tests.support.pages import DOCS

PAGE = (DOCS / "operator/upgrade.md").read_text()
STEPS = {
    int(number): block.splitlines()
    for number, block in re.findall(r"^### (\d)\. .*?^```sh\n(.*?)^```$", PAGE, re.DOTALL | re.MULTILINE)
}


class ReleasedNetwork(Network):
    """`planner` holds the topology's own `--out`. Each host has a copy of its folder, as on a real network."""

    def __init__(self, folder, released, **settings):
        super().__init__(folder, **settings)
        del self.topology["settings"]["patience"]  # The release knew none.
        self.released = released
        (folder / "planner").mkdir()
        self.planner = Deployment(folder / "planner")
        self.services = {}
        self._changed = {}

    def generate(self):
        self.planner.write("topology.yaml", yaml.safe_dump(self.topology))
        self.released.on(self.planner).cli("topology", "topology.yaml", "--out", "hosts")
        shutil.copytree(self.planner.folder / "hosts", self.out)

    def admit(self):
        """The release's own bundles, in a parent that it writes."""
        key, children = read_key(self.out / "staging/keys/qualifier.pem"), []
        for site, (_, step) in SITES.items():
            bundle = self.out / site / "bundles" / step
            shutil.copytree(self.released.folder / "services/handfast/demo/folder" / step, bundle)
            admission = sign_admission(Bundle.read(bundle).digest, key, workflow=QUALIFY_WORKFLOW)
            file = self.planner.write(f"{step}.json", admission.model_dump_json())
            children += [f"--child={step}={bundle}", f"--admission={step}={file}"]
        self.parent = self.folder / "referral"
        handoff = "--handoff=intake.patient_id=posting.patient_id"
        self.released.on(self.planner).cli("process", *children, handoff, "--out", self.parent)

    def start(self):
        for host in self.lay_out().hosts.values():
            host.env |= self.released.env
        for host in (*self.hub, self.clinic, self.office):
            host.start_server()
        self.operator.cli("streams")
        self.serve()
        return self

    async def follow(self, step, host, *, leaving_out=()):
        """Do what a step of the page says. Returns what its last command printed."""
        for line in STEPS[step]:
            if line not in leaving_out:
                printed = await self.do(line, host)
        return printed

    async def do(self, line, host):
        return await asyncio.to_thread(self._do, line, host)

    def _do(self, line, host):
        match shlex.split(line):
            case ["handfast", *arguments]:
                printed = host.cli(*arguments).stdout
                for name, files in re.findall(r"^Wrote hosts/(\S+): (.*)$", printed, re.MULTILINE):
                    self._changed[name] = files.split(", ")
                return printed
            case ["pip", "install", "--upgrade", "$NEW"]:
                host.env = {name: value for name, value in host.env.items() if name not in self.released.env}
            case ["rsync", "$CHANGED", "."]:
                for file in self._changed.get(host.folder.name, ()):
                    shutil.copy(self.planner.folder / "hosts" / host.folder.name / file, host.folder / file)
            case ["systemctl", "stop", "$SERVICES"]:
                self.services[host].terminate()
                assert self.services[host].wait(120) == 0, self.services[host].output.read_text()
            case ["systemctl", "restart", "handfast-nats"]:
                host.server.terminate()
                host.server.wait()
                host.start_server()
            case ["systemctl", "start", "$SERVICES"]:
                names = ("admission", "receipt") if host in self.hub else ("executor", "verifier")
                self.services[host] = host.serve(*names)
            case _:
                raise AssertionError(f"The page has a command that this test cannot follow: {line}")
        return None
