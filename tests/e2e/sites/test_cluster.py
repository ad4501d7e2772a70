"""A hub of three nodes, one of which is dead."""

import shutil

import pytest

from handfast import api
from handfast.services.nats.jetstream import LOG_STREAM
from tests.support.deployment import Clinic, eventually
from tests.support.network import Network


@pytest.mark.slow
async def test_commands_work_while_a_node_is_dead_and_doctor_names_it(tmp_path, nats_server):
    with Network(tmp_path, nodes=3) as network:
        await network.lay_out().start_servers()
        dead = (await network.cluster())["leader"]
        network.hosts[dead].kill_server()
        async with network.portal.connect() as portal, network.clinic.connect() as site:
            # Each listing places a consumer, and a third of those go to the dead node.
            submitted = []
            for _ in range(10):
                submitted.append(await api.submit(portal, network.parent, Clinic.params()))
                assert [status.run_id for status in await api.statuses(site)] == submitted
            checks = {check.name: check for check in await api.diagnose(site)}
    assert (checks["streams"].status, checks["fsync"].status) == ("warning", "unknown")
    assert dead in checks["streams"].detail


@pytest.mark.slow
async def test_a_node_that_lost_its_disk_copies_the_log_from_the_others(tmp_path, nats_server):
    with Network(tmp_path, nodes=3) as network:
        await network.lay_out().start_servers()
        async with network.portal.connect() as portal:
            run_id = await api.submit(portal, network.parent, Clinic.params())
        node = network.hosts[(await network.cluster())["replicas"][0]["name"]]
        node.kill_server()
        shutil.rmtree(node.folder / "store")
        node.start_server()
        blocks = f"store/jetstream/HANDFAST/streams/{LOG_STREAM}/msgs/*.blk"
        eventually(lambda: any(run_id.encode() in block.read_bytes() for block in node.folder.glob(blocks)))
