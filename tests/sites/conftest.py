import asyncio

import pytest

from tests.support.network import Network


@pytest.fixture
def network(tmp_path, nats_server):
    """Generated folders, with nothing started."""
    with Network(tmp_path) as made:
        yield made.lay_out()


@pytest.fixture(scope="session")
def running(tmp_path_factory, nats_server):
    """A hub and two sites, serving. Tests share it, so each uses referral numbers of its own."""
    with Network(tmp_path_factory.mktemp("network")) as made:
        asyncio.run(made.lay_out().start_servers())
        made.serve()
        yield made
