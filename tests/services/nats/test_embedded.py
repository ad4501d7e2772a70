"""The embedded server: who starts it, who shares it, and that none is left behind."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys

import nats
import pytest

from handfast import api
from handfast.events.log.store import Unavailable
from handfast.operations.session import Client
from handfast.services.nats import apt, embedded
from handfast.services.nats.application import running_application
from handfast.services.nats.embedded import EmbeddedServer
from handfast.services.nats.server_binary import find_server, is_usable
from handfast.services.runtime.acting import ActingService
from handfast.services.site import locks
from handfast.services.site.config import Config
from tests.support.deployment import Deployment, eventually
from tests.support.faults import Held, until
from tests.support.servers import plain_server


def server_runs(deployment):
    return locks.is_held(deployment.data_dir / "nats/server.lock")


async def test_it_needs_credentials_listens_on_loopback_and_syncs_every_write(clinic):
    async with clinic.connect() as session:
        await api.statuses(session)
        config = json.loads((clinic.data_dir / "nats/server.conf").read_text())
        assert config["listen"].startswith("127.0.0.1:")
        assert config["jetstream"]["sync_interval"] == "always"
        with pytest.raises(nats.errors.Error, match="Authorization"):
            await nats.connect(f"nats://{config['listen']}", allow_reconnect=False)
    assert not server_runs(clinic)


async def test_its_lock_goes_with_it_though_its_watcher_is_still_there(deployment):
    server = EmbeddedServer(Config.load(deployment.config).settings)
    await server.attach()
    try:
        assert server_runs(deployment)
        server._process.kill()
        server._process.wait()
        eventually(lambda: not server_runs(deployment))
    finally:
        await server.release(wait=False)


def test_it_dies_with_a_killed_owner(deployment):
    deployment.serve().kill()
    eventually(lambda: not server_runs(deployment))
    port = json.loads((deployment.data_dir / "nats/endpoint.json").read_text())["port"]
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))


async def test_ctrl_c_in_the_middle_of_a_save_loses_nothing_and_leaves_no_server(clinic):
    intake = Held(clinic.emr)
    command = clinic.start(*clinic.arguments(), "--key=once")
    await intake.reached()
    command.send_signal(signal.SIGINT)
    await until(lambda: "Interrupted" in command.output.read_text())
    intake.release()

    assert command.wait(60) == 130
    assert "Traceback" not in command.output.read_text()
    assert not server_runs(clinic)
    assert (await clinic.run(key="once")).outcome == "VERIFIED"
    assert len(clinic.emr.saves_received) == len(clinic.billing.saves_received) == 1


async def test_its_owner_waits_for_a_run_that_has_attached(clinic):
    first = Held(clinic.billing)
    owner = clinic.start(*clinic.arguments())
    await first.reached()
    second = Held(clinic.billing)
    attached = asyncio.create_task(clinic.run(mrn="00124"))
    await second.reached()
    first.release()
    await until(lambda: "VERIFIED" in owner.output.read_text())
    await asyncio.sleep(0.5)
    assert owner.poll() is None
    second.release()
    assert ((await attached).outcome, await asyncio.to_thread(owner.wait, 60)) == ("VERIFIED", 0)


async def test_it_moves_to_another_port_if_another_server_takes_the_one_that_it_chose(
    deployment, tmp_path_factory, monkeypatch
):
    with Deployment(tmp_path_factory.mktemp("other")) as other, plain_server(other) as rival:
        taken, free_port = [int(rival.url.rpartition(":")[2])], embedded._free_port
        monkeypatch.setattr(embedded, "_free_port", lambda wanted: taken.pop() if taken else free_port(wanted))
        async with deployment.connect() as session:
            assert await api.statuses(session) == []
            assert server_runs(deployment)
        assert not list(other.folder.rglob("HANDFAST"))


async def test_leaving_the_application_asks_nothing_of_a_server_that_may_have_gone(clinic):
    async with clinic.connect() as session, Client.of(session).open_log() as host:
        async with running_application(host.bus.connection):
            pass
        assert host.bus.connection.is_connected


async def test_a_command_s_own_services_start_although_the_log_misses_a_reply(clinic, monkeypatch):
    async def unanswered_once(service):
        monkeypatch.setattr(ActingService, "log_is_rewound", answered)
        raise Unavailable("nats: timeout")

    answered = ActingService.log_is_rewound
    monkeypatch.setattr(ActingService, "log_is_rewound", unanswered_once)
    assert (await clinic.run()).outcome == "VERIFIED"


def test_commands_started_together_share_one_server(clinic):
    commands = [clinic.start(*clinic.arguments(mrn=mrn)) for mrn in ("00123", "00124", "00125")]
    assert [command.wait(120) for command in commands] == [0, 0, 0]
    assert len(clinic.billing.records()) == len(clinic.billing.saves_received) == 3
    assert not server_runs(clinic)


async def test_only_commands_that_run_things_start_an_executor(clinic):
    async with clinic.connect() as session:
        run_id = await api.submit(session, clinic.parent, clinic.params())
    clinic.cli("status", run_id)
    await clinic.export()
    assert clinic.emr.saves_received == []
    clinic.cli("resume", run_id)
    assert len(clinic.billing.records()) == 1


def test_a_server_that_is_too_old_is_refused(deployment):
    old = deployment.write("old-server", "#!/bin/sh\necho 'nats-server: v2.9.10'\n")
    old.chmod(0o755)
    with pytest.raises(api.Refusal, match=r"2\.10 or newer"):
        find_server(old)


@pytest.mark.parametrize(
    ("release", "suite"),
    [
        ({"ID": "debian", "VERSION_ID": "12", "VERSION_CODENAME": "bookworm"}, "trixie"),
        ({"ID": "debian", "VERSION_CODENAME": "forky"}, "forky"),
        ({"ID": "ubuntu", "VERSION_ID": "22.04", "VERSION_CODENAME": "jammy"}, "noble"),
        ({"ID": "ubuntu", "VERSION_ID": "25.04", "VERSION_CODENAME": "plucky"}, "plucky"),
        ({"ID": "fedora", "VERSION_ID": "42"}, None),
    ],
)
def test_each_distribution_gets_a_suite_with_a_new_enough_server(release, suite):
    assert getattr(apt.archive_for(release), "suite", None) == suite


@pytest.mark.slow
def test_with_no_server_installed_the_distributions_package_is_unpacked(tmp_path):
    if not os.path.exists("/usr/bin/apt-get") or os.path.exists("/usr/sbin/nats-server"):  # noqa: PTH110
        pytest.skip("needs Debian or Ubuntu, without nats-server")

    def apt_state():
        return subprocess.check_output(["find", "/var/lib/apt", "/var/cache/apt", "/etc/apt", "-printf", "%p %T@\n"])

    before = apt_state()
    code = "from handfast.services.nats.server_binary import find_server; print(find_server())"
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "PATH": "/usr/bin:/bin", "HANDFAST_NATS_SERVER": ""}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=True)
    assert "Unpacking the signed package" in done.stderr
    assert [path.name for path in (tmp_path / "handfast").iterdir()] == ["nats-server"]
    assert is_usable(tmp_path / "handfast/nats-server")
    assert apt_state() == before
