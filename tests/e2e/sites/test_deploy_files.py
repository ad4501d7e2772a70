"""The files in deploy/, judged by their own tools. No container is built or run here."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from handfast import api
from tests.support.outside import cached, call

DEPLOY = Path(__file__).parents[3] / "deploy"


@pytest.fixture
def compose():
    if shutil.which("docker") and not subprocess.run(["docker", "compose", "version"], capture_output=True).returncode:
        return ["docker", "compose"]
    if not shutil.which("micromamba"):
        pytest.skip("Docker Compose is absent, and so is micromamba, which could install it")
    install = ["micromamba", "create", "-qy", "-c", "conda-forge", "docker-compose=5.5.1", "-p"]
    return [cached("docker-compose-5.5.1", lambda folder: call(*install, folder / "env")) / "env/bin/docker-compose"]


@pytest.mark.slow
def test_compose_accepts_its_file_which_fits_the_example_topology(compose, tmp_path):
    shutil.copy(DEPLOY / "compose.yaml", tmp_path)
    api.write_hosts(DEPLOY / "topology.yaml", tmp_path / "hosts")
    command = [*compose, "--file", tmp_path / "compose.yaml", "config", "--format", "json"]
    done = subprocess.run(command, env=os.environ | {"HANDFAST_USER": "1:1"}, capture_output=True, check=True)
    services = json.loads(done.stdout)["services"]
    for service in services.values():
        folder, (verb, *arguments) = Path(service["volumes"][0]["source"]), service["command"]
        if verb == "nats-server":
            assert (folder / arguments[-1]).is_file()
        else:
            assert all((folder / f"keys/{role}.pem").is_file() for role in arguments if role.isalpha())
            variables = set(re.findall(r"\$\{(\w+)\}", (folder / "deploy.yaml").read_text()))
            assert variables == set(service.get("environment", ()))
    (alias,) = services["hub-nats"]["networks"]["default"]["aliases"]
    assert f"@{alias}:7422" in (tmp_path / "hosts/clinic/nats.conf").read_text()


@pytest.mark.slow
def test_the_dockerfile_lints_and_copies_what_exists():
    install = ["npm", "install", "--ignore-scripts", "--no-package-lock", "dockerfile-utils@0.16.3", "--prefix"]
    folder = cached("dockerfile-utils-0.16.3", lambda folder: call(*install, folder))
    linter = folder / "node_modules/.bin/dockerfile-utils"
    done = subprocess.run([linter, "lint", DEPLOY / "Dockerfile"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")
    sent = (DEPLOY / "Dockerfile.dockerignore").read_text().splitlines()
    for sources in re.findall(r"^COPY ([^-].*) \S+$", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE):
        assert all((DEPLOY.parent / source).exists() and f"!{source}" in sent for source in sources.split())


def test_systemd_accepts_the_units(tmp_path):
    for unit in (DEPLOY / "systemd").iterdir():  # It wants each program to be installed.
        (tmp_path / unit.name).write_text(
            re.sub(r"ExecStart=(handfast|nats-server) ", "ExecStart=true ", unit.read_text())
        )
    units = [str(unit).replace("@.", "@executor.") for unit in tmp_path.iterdir()]
    done = subprocess.run(["systemd-analyze", "verify", *units], capture_output=True, text=True)
    assert (done.returncode, [line for line in done.stderr.splitlines() if "handfast" in line]) == (0, [])
