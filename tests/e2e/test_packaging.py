import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def test_handfast_is_a_namespace_package():
    assert len(list(ROOT.glob("*/handfast"))) == 3
    assert list(ROOT.glob("*/handfast/__init__.py")) == []


def test_help_imports_no_service():
    command = [sys.executable, "-X", "importtime", "-m", "handfast.cli", "--help"]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "handfast.cli" in imported
    assert not any(name in imported for name in ("handfast.services", "faststream", "sqlalchemy", "aiohttp"))


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_works_when_installed_outside_the_checkout(tmp_path, source, nats_server):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, ROOT)  # Through the sdist.
    target = next(tmp_path.glob("*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}"
    run(sys.executable, "-m", "venv", "venv")
    run("venv/bin/pip", "install", "--quiet", "--constraint", ROOT / "constraints.txt", target)
    assert "It verifies" in run("venv/bin/handfast", "demo")
