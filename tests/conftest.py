import gc
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from handfast.demo import apps
from handfast.services.nats.server_binary import find_server
from tests.support.deployment import Clinic, Deployment
from tests.support.flow import InstalledFlow
from tests.support.shop import Shop, ShopApp

pytest_plugins = [
    f"tests.support.fixtures.{name}" for name in ("audit", "code", "console", "openadapt", "sites", "systems")
]

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What is imported and collected lasts to the end, so the garbage collector need not walk it again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(scope="session")
def nats_server() -> Path:
    return find_server()


@pytest.fixture(scope="session")
def vectors() -> Path:
    """Fixtures that other projects' software wrote. They are not ours to distribute."""
    folder = Path(os.environ.get("HANDFAST_VECTORS") or Path(__file__).parents[2] / "shared/vectors")
    if not folder.is_dir():
        pytest.skip("the OpenAdapt and FHIR fixtures are absent; set HANDFAST_VECTORS to their folder")
    return folder


@pytest.fixture(scope="session")
def flow():
    return InstalledFlow()


@pytest.fixture
def deployment(tmp_path, nats_server):
    """An empty folder with development keys."""
    with Deployment(tmp_path) as made:
        yield made


@pytest.fixture
def shop(tmp_path, nats_server):
    with ShopApp() as app, Shop(tmp_path, app) as made:
        yield made


@pytest.fixture
def clinic(tmp_path, nats_server, request):
    """The demo's two apps, running, with their capabilities admitted and joined as `referral`."""
    with apps.emr(tmp_path) as emr, apps.billing(tmp_path) as billing, Clinic(tmp_path, emr, billing) as made:
        if request.node.get_closest_marker("no_settling"):
            for step in ("intake", "posting"):
                made.edit(step, "settle: 1", "settle: 0")
        yield made
