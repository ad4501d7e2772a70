"""`handfast topology`, run again on the folders that the release wrote."""

import re
from pathlib import Path

from handfast import api
from tests.release.released import ROOT, Released
from tests.support.deployment import Deployment


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def rights_in(conf: bytes) -> set[str]:
    return {line.strip() for line in conf.decode().splitlines() if '"password"' not in line and "@" not in line}


def test_it_adds_todays_rights_in_place_and_keeps_every_secret(tmp_path, tmp_path_factory):
    topology = tmp_path / "topology.yaml"  # The release knew no gateways.
    topology.write_text(re.sub(r"gateways:\n(  .*\n)+", "", (ROOT / "deploy/topology.yaml").read_text()))
    released = Released.unpack(tmp_path_factory.mktemp("released")).on(Deployment(tmp_path))
    released.cli("topology", topology, "--out", "hosts")
    before = contents(tmp_path / "hosts")

    api.write_hosts(topology, tmp_path / "hosts")
    api.write_hosts(topology, tmp_path / "fresh")

    after, fresh = contents(tmp_path / "hosts"), contents(tmp_path / "fresh")
    assert {path.name for path in before if after[path] != before[path]} - {"deploy.yaml"} == {"nats.conf"}
    site = Path("clinic/deploy.yaml")
    assert (b"patience" in after[site], b"patience: 900" in fresh[site]) == (False, True)
    assert (b"keep_bundles" in after[site], b"keep_bundles: true" in fresh[site]) == (False, True)
    for path in before:
        if path.name in ("nats.conf", "deploy.yaml"):
            passwords = [line for line in before[path].splitlines() if b"password" in line]
            assert all(line in after[path] for line in passwords)
        if path.name == "nats.conf":
            assert rights_in(after[path]) == rights_in(fresh[path]) != rights_in(before[path])
