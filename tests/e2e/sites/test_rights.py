"""What each host of a generated topology may do, and may not."""

import asyncio
import json
import secrets
import ssl

import nats
import nats.errors
import pytest
import yaml

from handfast import api
from handfast.contracts.trust import Role
from handfast.events.log.bodies import Checked, Claimed
from handfast.events.log.signing import MAX_EVENT_BYTES, Entry, sign, verify
from handfast.events.log.slots import Address, Slot
from handfast.events.run.sealing import RunKeys
from handfast.services.nats.jetstream import KEYS_STREAM, LOG_STREAM
from handfast.services.site.keyring import read_key
from tests.support.deployment import Clinic

RUN = "0" * 32
STREAM_ADMIN = [f"$JS.API.STREAM.{verb}.{LOG_STREAM}" for verb in ("UPDATE", "DELETE", "PURGE", "MSG.DELETE")]
DELETE_KEYS = f"$JS.API.STREAM.MSG.DELETE.{KEYS_STREAM}"


@pytest.fixture(scope="module")
def verified(running):
    async def run():
        async with running.portal.connect() as session:
            return await api.run(session, running.parent, Clinic.params(referral_no="R-rights"), key="rights")

    status = asyncio.run(run())
    assert status.outcome == "VERIFIED"
    return status.run_id


@pytest.mark.parametrize(
    ("host", "service", "subjects"),
    [
        ("clinic", "executor", [f"hf.emr.check.{RUN}.intake", f"hf.billing.claim.{RUN}.posting", DELETE_KEYS]),
        ("clinic", "verifier", [f"hf.emr.permit.{RUN}.intake", f"hf.billing.check.{RUN}.posting", DELETE_KEYS]),
        ("clinic", None, [f"hf.emr.claim.{RUN}.intake", f"hf._.request.{RUN}._", f"hfkeys.{RUN}.a"]),
        ("hub1", "admission", [f"hf.emr.check.{RUN}.intake", f"hf._.receipt.{RUN}._", DELETE_KEYS]),
        ("hub1", "receipt", [f"hf.emr.claim.{RUN}.intake", "$JS.API.STREAM.CREATE.ANOTHER", DELETE_KEYS]),
        ("portal", None, [f"hf.emr.answer.{RUN}.intake", "hf._.revocation._._=a", DELETE_KEYS]),
        ("desk", None, [f"hf.emr.check.{RUN}.intake", "hf._.retirement._._=a", DELETE_KEYS]),
    ],
)
async def test_a_login_has_only_its_roles_rights(running, host, service, subjects):
    denied = []

    async def note(error):
        denied.append(str(error))

    async with await running.hosts[host].client(service, error_cb=note) as client:
        await client.request(f"$JS.API.STREAM.INFO.{LOG_STREAM}", timeout=30)
        for subject in (*subjects, *STREAM_ADMIN):
            await client.publish(subject)
        await client.subscribe("_INBOX.>")
        await client.request(f"$JS.API.STREAM.INFO.{LOG_STREAM}", timeout=30)
    assert len(denied) == len(subjects) + len(STREAM_ADMIN) + 1
    assert all("permissions violation" in error for error in denied)


async def test_the_hub_holds_a_site_to_its_rights_whatever_the_sites_own_server_allows(network):
    conf = network.clinic.folder / "nats.conf"
    loosened = json.loads(conf.read_text().partition("\n")[2])
    for user in loosened["accounts"]["HANDFAST"]["users"]:
        del user["permissions"]
    conf.write_text(json.dumps(loosened))
    await network.start_servers()
    async with network.portal.connect() as session:
        run_id = await api.submit(session, network.parent, Clinic.params())
    async with network.clinic.connect() as session:
        await api.status(session, run_id)  # The link is up.
    async with await network.clinic.client("executor") as client:
        for subject in (DELETE_KEYS, *STREAM_ADMIN, f"hf.billing.claim.{run_id}.posting", f"hf._.stop.{run_id}._"):
            with pytest.raises(nats.errors.NoRespondersError):
                await client.request(subject, b'{"seq": 1}', timeout=30)
        assert (await client.jetstream().get_msg(KEYS_STREAM, 1)).subject.startswith(f"hfkeys.{run_id}.")


@pytest.mark.slow
async def test_a_command_that_its_login_may_not_run_says_so(running, verified):
    config = running.portal.folder / "as-operator.yaml"
    borrowed = {"keys": {"operator": str(running.operator.folder / "keys/operator.pem")}}
    config.write_text(yaml.safe_dump(yaml.safe_load(running.portal.config.read_text()) | borrowed))
    async with api.connect(config) as session:
        with pytest.raises(api.Refusal, match=r"permissions violation.*nats\.denied"):
            await api.erase(session, verified)


@pytest.mark.slow
async def test_only_the_operator_makes_the_streams(network):
    network.hub[0].start_server()
    async with network.portal.connect() as session:
        with pytest.raises(api.Refusal, match=r"handfast streams.*log\.missing"):
            await api.statuses(session)


async def test_the_operator_erases_a_run_that_a_person_could_read_before(running):
    async with running.portal.connect() as session:
        run_id = (await api.run(session, running.parent, Clinic.params(referral_no="R-erased"))).run_id
    async with running.desk.connect() as session:
        assert "R-erased" in [given.value for given in (await api.evidence(session, run_id, "intake")).inputs]
    async with running.operator.connect() as session:
        await api.erase(session, run_id)
        async with session.open_log() as host:
            assert await host.store.get_keys((await host.node.follower.run(run_id)).request.body.keys_at) is None


async def test_a_site_opens_its_own_steps_values_and_no_others(running, verified):
    async with running.clinic.connect() as session, session.open_log() as host:
        run = await host.node.follower.run(verified)
        sealed = RunKeys.parse(await host.store.get_keys(run.request.body.keys_at))
    own = [read_key(path) for path in (running.clinic.folder / "keys").iterdir()]
    secret = sealed.open(own, "intake")
    assert secret.texts(run.steps["intake"].permit.body.inputs)["mrn"] == "00123"
    for step in ("posting", None):
        with pytest.raises(api.Refusal, match=r"values\.not_sealed_to_us"):
            sealed.open(own, step)
    for values in (run.steps["posting"].permit.body.inputs, run.request.body.inputs):
        with pytest.raises(api.Refusal, match=r"values\.unreadable"):
            secret.texts(values)


@pytest.mark.parametrize(
    ("role", "system", "body", "code"),
    [
        (Role.EXECUTOR, "billing", Claimed(nonce="a"), "rule.system"),
        (Role.VERIFIER, "billing", Checked(verdict="confirmed", rank=1), "rule.system"),
        (Role.EXECUTOR, "emr", Checked(verdict="confirmed", rank=1), "rule.role"),
    ],
)
async def test_a_sites_signature_counts_only_for_its_own_system_and_role(running, role, system, body, code):
    async with running.operator.connect() as session, session.open_log() as host:
        key = read_key(running.clinic.folder / f"keys/{role}.pem")
        entry = sign(body, Address(body.slot, RUN, system, "step"), key, host.node.now())
        with pytest.raises(api.Refusal) as refused:
            verify(entry, host.node.ledger.trust)
    assert refused.value.code == code


async def test_the_largest_event_and_a_large_baseline_cross_a_leaf_link(network):
    await network.start_servers()
    entry = Entry(0, Address(Slot.ALERT, mark="large").subject, "key", "signature", b"x" * MAX_EVENT_BYTES)
    blob = secrets.token_bytes(6 << 20)
    async with network.clinic.connect() as session:
        store = (await session.host_for(session.settings.service_credentials["verifier"])).store
        seq = await store.append(entry)
        assert await store.at(seq) == entry._replace(seq=seq)
        assert [found.seq async for found in store.scan(seq, start=seq)] == [seq]
        for _ in range(2):  # As after a lost ack.
            await store.put_blob("digest", blob)
        assert await store.get_blob("digest") == blob


async def test_the_hub_wants_both_a_certificate_and_a_password(running):
    settings = yaml.safe_load(running.portal.config.read_text())
    no_certificate = ssl.create_default_context(cafile=running.portal.folder / "tls/ca.pem")

    async def ignore(error):
        pass

    once = {"allow_reconnect": False, "max_reconnect_attempts": 1, "reconnect_time_wait": 0, "error_cb": ignore}
    with pytest.raises((nats.errors.Error, OSError)):
        await nats.connect(settings["nats"], tls=no_certificate, **settings["credentials"], **once)
    with pytest.raises(nats.errors.Error, match="Authorization"):
        await running.portal.client(password="wrong", **once)


async def test_a_host_refuses_a_hub_that_its_authority_did_not_certify(running, network):
    config = running.portal.folder / "other-authority.yaml"
    other = network.portal.folder / "tls/ca.pem"
    config.write_text(running.portal.config.read_text().replace("tls/ca.pem", str(other)))
    async with api.connect(config) as session:
        with pytest.raises(api.Refusal, match=r"certificate verify failed.*nats\.unreachable"):
            await api.statuses(session)


@pytest.mark.parametrize(("host", "service", "system"), [("clinic", "verifier", "emr"), ("hub1", "admission", "_")])
async def test_a_service_may_hear_its_replicas(running, host, service, system):
    async with await running.hosts[host].client(service) as client:
        beats = await client.subscribe(f"handfast.presence.{service}.{system}")
        assert json.loads((await beats.next_msg(timeout=30)).data)["takes_share"]
