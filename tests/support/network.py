"""A topology's generated folders, run as plain processes on loopback."""

import json
import shutil
import socket
import ssl
import subprocess
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

import nats
import yaml

from handfast import api
from handfast.contracts.trust import QUALIFY_WORKFLOW
from handfast.demo import apps, workspace
from handfast.operations.deployment.streams import create_streams
from handfast.operations.deployment.topology import write_hosts
from handfast.services.nats.bus import inbox_of
from handfast.services.nats.jetstream import LOG_STREAM
from handfast.services.nats.server_binary import find_server
from handfast.services.site.bundles import Bundle
from handfast.services.site.keyring import read_key
from tests.support.admissions import sign_admission
from tests.support.deployment import Deployment, eventually
from tests.support.ports import free_port

SITES = {"clinic": ("emr", "intake"), "office": ("billing", "posting")}


class Link:
    """A relay between a site and the hub, which can be cut, or can go silent as a dead router does."""

    def __init__(self, target):
        self._target = ("127.0.0.1", target)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._sockets = []
        self._up = True
        self.calls_dropped = 0
        threading.Thread(target=self._accept, daemon=True).start()

    def silence(self):
        self._up = False

    def cut(self):
        self.silence()
        self._drop_connections()

    def restore(self):
        self._drop_connections()
        self._up = True

    def close(self):
        self.cut()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _drop_connections(self):
        while self._sockets:
            with self._sockets.pop() as end, suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                if not self._up:
                    self.calls_dropped += 1
                    near.close()
                    continue
                try:
                    far = socket.create_connection(self._target)
                except OSError:
                    near.close()
                    continue
                self._sockets += [near, far]
                for ends in ((near, far), (far, near)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._relay, args=ends, daemon=True).start()

    def _relay(self, source, sink):
        with suppress(OSError):
            while (data := source.recv(1 << 16)) and self._up:
                sink.sendall(data)
            if self._up:
                sink.shutdown(socket.SHUT_RDWR)


class Host(Deployment):
    """One generated folder."""

    def __init__(self, folder):
        super().__init__(folder)
        self.data_dir, self.trust = folder, folder / "trust.json"
        self.server = None

    def start_server(self):
        log = self.folder / "nats.log"
        with log.open("wb") as file:
            self.server = subprocess.Popen([find_server(), "-c", "nats.conf"], cwd=self.folder, stderr=file)
        self._processes.append(self.server)
        eventually(lambda: "Server is ready" in log.read_text() or self.server.poll() is not None)
        assert self.server.poll() is None, log.read_text()

    def kill_server(self):
        self.server.kill()
        self.server.wait()

    async def client(self, service=None, **options):
        """A plain nats-py connection, with this folder's login."""
        settings = yaml.safe_load(self.config.read_text())
        login = settings["service_credentials"][service] if service else settings["credentials"]
        return await plain_client(
            self.folder, settings["nats"], inbox_prefix=inbox_of(login["user"]), **login | options
        )


async def plain_client(folder, urls, **options):
    context = ssl.create_default_context(cafile=folder / "tls/ca.pem")
    context.load_cert_chain(folder / "tls/cert.pem", folder / "tls/key.pem")

    async def ignore(error):
        pass

    return await nats.connect(urls, tls=context, **{"error_cb": ignore} | options)


class Network(ExitStack):
    """A hub, the EMR at the site `clinic`, billing at `office`, and the process `referral` across them.

    `desk` is a person, `portal` a submitter and `pager` a monitor.
    """

    def __init__(self, folder: Path, *, nodes=1, **settings):
        super().__init__()
        self.folder = folder
        self.out = folder / "hosts"
        self.file = folder / "topology.yaml"
        self.topology = {
            "hub": {
                f"hub{number}": {"address": "127.0.0.1"}
                | {p: free_port() for p in ("port", "leaf_port", "cluster_port")}
                for number in range(1, nodes + 1)
            },
            "sites": {
                site: {"port": free_port(), "systems": {system: _system(system, step)}}
                for site, (system, step) in SITES.items()
            },
            "people": ["desk"],
            "submitters": ["portal"],
            "monitors": ["pager"],
            "settings": {"approval": "not_gated", "patience": 0} | settings,
        }

    def generate(self):
        self.file.write_text(yaml.safe_dump(self.topology))
        return write_hosts(self.file, self.out)

    def lay_out(self):
        """The folders, and at each site its app, its bundle and the variables that name them."""
        self.generate()
        names = (*self.topology["hub"], *SITES, "operator", "desk", "portal")
        self.hosts = {name: self.enter_context(Host(self.out / name)) for name in names}
        self.hub = [self.hosts[name] for name in self.topology["hub"]]
        self.clinic, self.office, self.operator, self.desk, self.portal = (self.hosts[name] for name in names[-5:])
        self.emr = self.enter_context(apps.emr(self.clinic.folder))
        self.billing = self.enter_context(apps.billing(self.office.folder))
        self.clinic.env["EMR_URL"], self.office.env["BILLING_URL"] = self.emr.url, self.billing.url
        self.author = self.folder / "author"
        workspace.lay_out(self.author, self.emr, self.billing)
        self.admit()
        return self

    def admit(self, **validity):
        """Sign the author's bundles with the qualifier's key, and give each site a copy of its own."""
        key = read_key(self.out / "staging/keys/qualifier.pem")
        (self.author / "admissions").mkdir(exist_ok=True)
        for site, (_, step) in SITES.items():
            shutil.copytree(self.author / step, self.out / site / "bundles" / step, dirs_exist_ok=True)
            admission = sign_admission(
                Bundle.read(self.author / step).digest, key, workflow=QUALIFY_WORKFLOW, **validity
            )
            (self.author / f"admissions/{step}.json").write_text(admission.model_dump_json())
        self.parent = workspace.write_process(self.author)

    def relay(self, site) -> Link:
        """Put a link that can be cut between a site and a hub of one node. Call it before the servers start."""
        port = self.topology["hub"]["hub1"]["leaf_port"]
        link = Link(port)
        self.callback(link.close)
        # A site also dials the address that the hub advertises, which would be a way round.
        for host, before in ((site, "@"), ("hub1", '"advertise": "')):
            conf = self.out / host / "nats.conf"
            conf.write_text(conf.read_text().replace(f"{before}127.0.0.1:{port}", f"{before}127.0.0.1:{link.port}"))
        return link

    async def start_servers(self):
        for host in (*self.hub, self.clinic, self.office):
            host.start_server()
        async with self.operator.connect() as session:
            await create_streams(session)

    def serve(self):
        """Each host's services, as one process."""
        started = {host: host.start("serve", "admission", "receipt") for host in self.hub[:1]}
        started |= {host: host.start("serve", "executor", "verifier") for host in (self.clinic, self.office)}
        self.services = {host: host.until_ready(process) for host, process in started.items()}

    async def pager(self, **options):
        """A plain nats-py connection, with the monitor's login."""
        folder = self.out / "pager"
        settings = yaml.safe_load((folder / "deploy.yaml").read_text())
        return await plain_client(folder, settings["nats"], **settings["credentials"], **options)

    async def cluster(self) -> dict:
        """The log's leader and replicas."""
        async with await self.operator.client() as client:
            reply = await client.request(f"$JS.API.STREAM.INFO.{LOG_STREAM}", timeout=3)
        return json.loads(reply.data)["cluster"]

    async def audit(self) -> api.Audit:
        async with self.operator.connect() as session:
            await api.export(session, self.folder / "log.jsonl")
        return await api.replay(self.folder / "log.jsonl", self.operator.trust)


def _system(system, step):
    url = f"${{{system.upper()}_URL}}"
    return {
        "act": {"url": url},
        "read": {"url": url, "database": f"sqlite:///{system}.db"},
        "bundles": f"bundles/{step}",
    }
