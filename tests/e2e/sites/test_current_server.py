"""The tests that lean on how the server behaves, again on its current release. Those of minutes are left out."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.servers import current_nats_server

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]

QUICK = ["-m", "not slow"]
GROUPS = {
    "store": ["tests/services/nats/test_store.py", *QUICK],
    "sites": [
        *(f"tests/e2e/sites/test_{name}.py" for name in ("rights", "monitors", "links")),
        "tests/operations/deployment/test_doctor.py",
        *QUICK,
    ],
    "cluster": ["tests/e2e/sites/test_cluster.py"],
    "backups": [
        *(f"tests/operations/deployment/test_backups_{on}.py" for on in ("embedded", "hub")),
        "-k",
        "a_reader or lost_their_disks or carried_over or damaged_store or notices",
    ],
}


@pytest.mark.parametrize("group", GROUPS)
def test_it_holds_on_the_current_server(group, tmp_path):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", f"--basetemp={tmp_path}", *GROUPS[group]],
        cwd=Path(__file__).parents[3],
        env=inherited | {"HANDFAST_NATS_SERVER": str(current_nats_server())},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-20_000:] + done.stderr
