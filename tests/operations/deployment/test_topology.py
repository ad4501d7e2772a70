"""From a topology file to the hosts' folders, with no server running."""

import json
import shutil
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from handfast import api
from handfast.contracts.trust import Trust
from handfast.operations.deployment.topology.certificates import Identity
from handfast.services.site.config import Config
from handfast.services.site.files import read_json
from handfast.services.site.keyring import read_key
from tests.support.deployment import Deployment

EXAMPLE = (Path(__file__).parents[3] / "deploy/topology.yaml").read_text()
THREE_NODES = "  a: a.example.org\n  b: 192.0.2.7\n  c: '2001:db8::1'\n"


@pytest.fixture
def write(tmp_path):
    def write(old="", new="", text=EXAMPLE):
        assert old in text
        (tmp_path / "topology.yaml").write_text(text.replace(old, new) if old else text)
        return api.write_hosts(tmp_path / "topology.yaml", tmp_path / "hosts")

    return write


@pytest.fixture
def hosts(tmp_path):
    return tmp_path / "hosts"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def trust_of(folder):
    return read_json(Trust, folder / "trust.json")


def test_each_host_gets_its_own_keys_and_no_others(write, hosts):
    write()
    assert {path.parent.name: sorted(key.name for key in path.iterdir()) for path in hosts.glob("[!s]*/keys")} == {
        "api": ["run-keys.secret", "submitter.pem"],
        "hub": ["admission.pem", "receipt.pem"],
        "clinic": ["executor.pem", "verifier.pem"],
        "office": ["executor.pem", "verifier.pem"],
        "operator": ["operator.pem"],
        "front-desk": ["person.pem", "run-keys.secret", "submitter.pem"],
        "portal": ["run-keys.secret", "submitter.pem"],
    }
    assert len({path.read_bytes() for path in hosts.glob("[!s]*/keys/run-keys.secret")}) == 1
    assert len({path.read_bytes() for path in hosts.glob("[!s]*/trust.json")}) == 1
    trust = trust_of(hosts / "hub")
    assert trust.development_keys == []
    assert trust.keys[read_key(hosts / "clinic/keys/executor.pem").id].systems == ("emr",)
    assert not trust.keys.keys() & trust_of(hosts / "staging").keys.keys()
    assert trust.qualification == trust_of(hosts / "staging").qualification


def test_secrets_are_private_and_stay_with_their_hosts(write, hosts):
    write()
    passwords = json.loads((hosts / "authority/secrets.json").read_text())["passwords"]
    at_clinic = b"".join(contents(hosts / "clinic").values()).decode()
    held = sorted(name for name, password in passwords.items() if password in at_clinic)
    assert held == ["clinic", "clinic:executor", "clinic:reader", "clinic:verifier"]
    for path, data in contents(hosts).items():
        if b"PRIVATE KEY" in data or b"password" in data or path.suffix == ".secret":
            assert path.stat().st_mode & 0o077 == 0, path
        assert (b"EMR_WRITE_TOKEN" in data) == (path == hosts / "clinic/deploy.yaml")


@pytest.mark.parametrize("hub", ["  hub: hub.example.org\n", THREE_NODES])
def test_the_server_accepts_every_config_and_sites_only_dial_out(write, hosts, nats_server, hub):
    write("  hub: hub.example.org\n", hub)
    for conf in hosts.glob("*/nats.conf"):
        subprocess.run([nats_server, "-t", "-c", conf.name], cwd=conf.parent, check=True, capture_output=True)
    site = json.loads((hosts / "clinic/nats.conf").read_text().partition("\n")[2])
    assert (site["listen"], list(site["leafnodes"])) == ("127.0.0.1:4222", ["remotes"])
    assert Config.load(hosts / "operator/deploy.yaml").settings.replicas == hub.count("\n")


def test_a_sites_own_settings_win_and_production_is_the_default(write, hosts):
    text = EXAMPLE.replace("  production: true\n", "")
    write("  office:\n", "  office:\n    settings: {policy: regulated, overdue_after: 60}\n", text)
    office, clinic = (Config.load(hosts / site / "deploy.yaml").settings for site in ("office", "clinic"))
    assert (office.policy, office.overdue_after, clinic.policy) == ("regulated", 60, "standard")
    assert office.production and clinic.production


def test_a_second_run_changes_only_what_the_topology_changed(write, hosts):
    write()
    shutil.rmtree(hosts / "clinic/keys")  # Handed over, and not kept.
    before, trusted = contents(hosts), trust_of(hosts / "hub")
    assert write().written == ()
    assert contents(hosts) == before

    layout = write("[front-desk]", "[night-desk]")
    changed = {path.name for path in layout.written if path.parent.name in ("hub", "clinic")}
    assert changed == {"trust.json", "nats.conf", "roster.json"}
    assert (hosts / "clinic/nats.conf").read_bytes() == before[hosts / "clinic/nats.conf"]
    assert "front-desk" not in (hosts / "hub/nats.conf").read_text()
    assert sorted(layout.unused_keys.values()) == ["person key of front-desk", "submitter key of front-desk"]
    assert trusted.keys.items() < trust_of(hosts / "night-desk").keys.items()


def test_a_site_gains_a_system_and_keeps_the_past_of_one_that_it_loses(write, hosts):
    write()
    write("      billing:", "      ledger:")
    assert trust_of(hosts / "hub").keys[read_key(hosts / "office/keys/verifier.pem").id].systems == (
        "billing",
        "ledger",
    )
    assert "hf.billing" not in (hosts / "hub/nats.conf").read_text()


def test_a_certificate_is_renewed_near_its_end_or_when_its_host_moves(write, hosts):
    now = datetime.now(UTC)
    identity = Identity.authority(now).issue("hub", ["hub.example.org"], now)
    assert identity.still_serves(["hub.example.org"], now + timedelta(days=700))
    assert not identity.still_serves(["hub.example.org"], now + timedelta(days=750))
    write()
    renewed = [path for path in write("hub.example.org", "192.0.2.7").written if path.parent.name == "tls"]
    assert renewed == [hosts / "hub/tls/cert.pem", hosts / "hub/tls/key.pem"]


def test_a_site_can_hand_over_public_halves_alone(write, hosts, tmp_path):
    for role in ("executor", "verifier"):
        half = api.new_key(role, "anything", tmp_path / f"at-site/{role}.pem")
        (tmp_path / f"{role}.json").write_text(half.model_dump_json())
    with pytest.raises(api.Refusal, match=r"key\.bad_role"):
        write("  clinic:\n", "  clinic:\n    keys: {executor: executor.json, verifier: executor.json}\n")
    assert not hosts.exists()
    own = ("  clinic:\n", "  clinic:\n    keys: {executor: executor.json, verifier: verifier.json}\n")
    write(*own)
    assert not (hosts / "clinic/keys").exists()
    trusted = trust_of(hosts / "hub").keys[read_key(tmp_path / "at-site/executor.pem").id]
    assert (trusted.role, trusted.holder, trusted.systems) == ("executor", "clinic", ("emr",))
    assert write(*own).written == ()


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("  hub: hub.example.org\n", "  a: a.example.org\n  b: b.example.org\n", "one node or three"),
        ("hub.example.org", "nats://hub.example.org:4222", "line 7.*no scheme or port"),
        ("hub.example.org", "0.0.0.0", "that others dial"),
        ("hub.example.org", "192.0.2.300", "that others dial"),
        ("hub.example.org", "{address: hub.example.org, port: 7422}", "used twice"),
        ("  office:", "  ../office:", "lower-case letters"),
        ("[portal]", "[clinic]", "the folder clinic is taken"),
        ("[portal]", "[operator]", "the folder operator is taken"),
        ("      billing:", "      emr:", "another site has the system emr"),
        ("policy: standard", "polcy: standard", "line 36.*is it `policy`"),
        ("policy: standard", "nats: embedded", "written for you"),
        ('act: {url: "${BILLING_URL}"}', "act: {url: billing}", "line 21.*should be an address"),
        ("people:", "peeple:", "is it `people`"),
    ],
)
def test_a_fault_is_named_and_nothing_is_written(write, hosts, old, new, said):
    with pytest.raises(api.Refusal, match=said):
        write(old, new)
    assert not hosts.exists()


def test_it_never_writes_over_folders_that_it_cannot_account_for(write, hosts):
    write()
    shutil.rmtree(hosts / "authority")
    before = contents(hosts)
    with pytest.raises(api.Refusal, match=r"topology\.not_empty"):
        write()
    assert contents(hosts) == before


@pytest.mark.slow
def test_the_command_says_what_it_wrote(tmp_path):
    with Deployment(tmp_path) as shell:
        shell.write("topology.yaml", EXAMPLE)
        printed = shell.cli("topology", "topology.yaml", "--out", "hosts").stdout
    assert "Wrote hosts/clinic: deploy.yaml, keys/executor.pem, keys/verifier.pem, nats.conf" in printed


def test_a_password_is_replaced_when_its_line_is_deleted(write, hosts):
    write()
    kept = json.loads((hosts / "authority/secrets.json").read_text())
    old = kept["passwords"].pop("portal")
    (hosts / "authority/secrets.json").write_text(json.dumps(kept))
    changed = [str(path.relative_to(hosts)) for path in write().written]
    assert changed == ["authority/secrets.json", "hub/nats.conf", "portal/deploy.yaml"]
    assert old.encode() not in b"".join(contents(hosts).values())


def test_new_hosts_get_patience_and_hosts_that_had_none_keep_their_ways(write, hosts):
    def patience():
        return Config.load(hosts / "office/deploy.yaml").settings.patience_for("billing")

    for _ in range(2):
        write()
        assert patience() == 900
    for config in hosts.glob("*/deploy.yaml"):
        config.write_text(config.read_text().replace("patience: 900\n", ""))
    write()
    assert patience() == 0
    write("# patience: 900", "patience: 30")
    assert patience() == 30
