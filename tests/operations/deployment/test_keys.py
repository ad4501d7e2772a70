"""Making, trusting, rotating and retiring keys."""

import asyncio
import json
import shutil
from contextlib import suppress

import pytest

from handfast import api
from handfast.contracts.admission import LOCAL_DEV_KEY, signer_id
from handfast.contracts.keys import PrivateKey
from handfast.contracts.trust import Role
from handfast.events.log.bodies import Checkpoint
from handfast.events.log.signing import sign
from handfast.events.log.slots import Address, Slot
from handfast.services.site.bundles import Bundle
from handfast.services.site.keyring import read_key
from tests.support.admissions import sign_admission
from tests.support.deployment import Clinic


def trust_map(key, workflow="vendor/qualify"):
    signer = {"public_key": key.public_key, "allowed_workflows": [workflow], "allowed_ref_prefixes": ["handfast@"]}
    return json.dumps({signer_id(key.public_key): signer})


async def test_every_key_is_rotated_and_retired_with_a_run_open_and_old_receipts_still_verify(clinic):
    async with clinic.connect() as session:
        await api.run(session, clinic.parent, clinic.params(), run_dir=clinic.folder / "old")
        waiting = await api.run(session, clinic.parent, clinic.params(referral_no="R-2"), approval_mode="each_item")
        for role in Role:
            assert api.rotate_key(session, role) == api.rotate_key(session, role)
        old = {role: api.finish_rotation(session, role) for role in Role}
    async with clinic.connect() as session:
        for key_id in old.values():
            await api.retire_key(session, key_id)
        for step in ("intake", "posting"):  # Its values were sealed to the keys that are now retired.
            await api.approve(session, waiting.run_id, step)
            status = await api.wait(session, waiting.run_id)
        assert status.outcome == "VERIFIED"
    assert api.verify(clinic.folder / "old/receipt.json", clinic.trust).predicate.outcome == "VERIFIED"
    assert len(clinic.billing.records()) == 2
    await clinic.export()

    async with clinic.connect() as session, session.open_log() as host:
        retired = read_key(clinic.data_dir / f"keys/receipt.{old[Role.RECEIPT]}.pem")
        body = Checkpoint(through=host.node.ledger.position, chain=host.node.ledger.chain, live=())
        seq = await host.store.append(sign(body, Address(Slot.CHECKPOINT, mark="late"), retired, host.node.now()))
        await host.node.follower.reach(seq)
        assert host.node.ledger.unreported[seq].reason.code == "rule.retired"


async def test_a_successor_signs_nothing_until_the_rotation_is_finished(deployment):
    key = deployment.data_dir / "keys/qualifier.pem"
    before = key.read_bytes()
    async with deployment.connect() as session:
        with pytest.raises(api.Refusal, match=r"key\.no_successor"):
            api.finish_rotation(session, "qualifier")
        half = api.rotate_key(session, "qualifier")
        assert (key.read_bytes(), half.development) == (before, True)
        api.finish_rotation(session, "qualifier")
    assert read_key(key).public_key == half.public_key


async def test_retiring_refuses_an_unknown_key_and_the_operators_own(deployment):
    async with deployment.connect() as session:
        with pytest.raises(api.Refusal, match=r"key\.unknown"):
            await api.retire_key(session, "hf-ed25519-0000000000000000")
        with pytest.raises(api.Refusal, match=r"key\.own"):
            await api.retire_key(session, read_key(deployment.data_dir / "keys/operator.pem").id)


@pytest.mark.slow
async def test_an_added_person_approves_with_their_own_key(clinic):
    async with clinic.connect() as session:
        half = api.add_person(session, "Night desk", clinic.folder / "night.pem")
    clinic.configure(keys={"person": "night.pem"}, separate_approver=True)
    async with clinic.connect() as session:
        run_id = (await api.run(session, clinic.parent, clinic.params(), approval_mode="each_item")).run_id
        for step in ("intake", "posting"):
            await api.approve(session, run_id, step)
            await api.wait(session, run_id, run_dir=clinic.folder / "run")
    children = api.verify(clinic.folder / "run/receipt.json", clinic.trust).predicate.children
    assert [child.approved_by for child in children] == [half.id] * 2


async def test_an_imported_signers_admission_runs(clinic):
    vendor = PrivateKey.generate()
    admission = sign_admission(Bundle.read(clinic.folder / "intake").digest, vendor, workflow="vendor/qualify")
    clinic.write("admissions/intake.json", admission.model_dump_json())
    clinic.readmit()
    async with clinic.connect() as session:
        assert (await api.run(session, clinic.parent, clinic.params())).steps[0].code == "admission.untrusted"
        api.import_signers(session, clinic.write("map.json", trust_map(vendor)))
    assert (await clinic.run()).outcome == "VERIFIED"


async def test_openadapts_own_trust_map_imports(deployment, vectors):
    maps = [path for path in vectors.rglob("*trust*.json") if "allowed_ref_prefixes" in path.read_text()]
    sound = next(path for path in sorted(maps) if "local-dev" not in path.read_text())
    async with deployment.connect() as session:
        assert api.import_signers(session, sound) == list(json.loads(sound.read_text()))
    assert json.loads(sound.read_text()).items() < json.loads(deployment.trust.read_text())["qualification"].items()


async def test_what_would_weaken_trust_is_refused_and_leaves_it_as_it_was(network):
    host = network.operator
    before = host.trust.read_bytes()
    executor = next(key for key in json.loads(before)["keys"].values() if key["role"] == "executor")
    fresh = api.new_key("executor", "a site", host.folder / "fresh.pem").model_dump(mode="json")
    attempts = [
        (api.add_key, json.dumps(executor | {"role": "verifier"}), "key.conflict"),
        (api.add_key, json.dumps(executor | {"systems": None}), "key.conflict"),
        (api.add_key, json.dumps(fresh | {"development": True}), "site.development_key"),
        (api.add_key, json.dumps(fresh | {"public_key": LOCAL_DEV_KEY.public_key}), "file.invalid"),
        (api.add_key, (host.folder / "fresh.pem").read_text(), "file.malformed"),
        (api.import_signers, trust_map(LOCAL_DEV_KEY), "file.invalid"),
        (api.import_signers, trust_map(PrivateKey.generate(), "handfast/development"), "site.development_key"),
    ]
    async with host.connect() as session:
        for add, text, code in attempts:
            with pytest.raises(api.Refusal) as refused:
                add(session, host.write("offered.json", text))
            assert refused.value.code == code
    assert host.trust.read_bytes() == before


def test_a_new_key_never_replaces_one_and_a_bad_request_leaves_no_file(tmp_path):
    api.new_key("person", "desk", tmp_path / "key.pem")
    before = (tmp_path / "key.pem").read_bytes()
    for role, holder, name in [("person", "desk", "key.pem"), ("boss", "desk", "b.pem"), ("person", "", "c.pem")]:
        with pytest.raises(api.Refusal):
            api.new_key(role, holder, tmp_path / name)
    with pytest.raises(api.Refusal, match="cannot be held to systems"):
        api.new_key("qualifier", "staging", tmp_path / "d.pem", systems=["emr"])
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"key.pem": before}


@pytest.mark.slow
async def test_a_site_rotates_its_key_by_the_commands_in_the_manual(network):
    await network.start_servers()
    network.serve()
    site, operator = network.clinic, network.operator
    half = operator.write("executor.json", site.cli("keys", "rotate", "executor").stdout)
    assert "as the executor key of clinic, for emr" in operator.cli("keys", "add", half).stdout
    assert site.trust not in network.generate().written  # Every other host's is brought up to date.
    old = site.cli("keys", "rotate", "executor", "--finish").stdout.split()[-1]
    network.services[site].terminate()
    network.services[site].wait()
    site.serve("executor", "verifier")
    operator.cli("keys", "retire", old)
    async with network.portal.connect() as session:
        assert (await api.run(session, network.parent, Clinic.params())).outcome == "VERIFIED"
    assert (await network.audit()).findings == []


async def test_a_host_whose_trust_file_comes_late_judges_the_log_again(network):
    await network.start_servers()
    async with network.portal.connect() as session:
        api.rotate_key(session, "submitter")
        api.finish_rotation(session, "submitter")
    async with network.clinic.connect() as site, network.portal.connect() as portal:
        assert await api.statuses(site) == []
        shutil.copy(network.portal.trust, network.operator.trust)
        network.operator.cli("keys", "announce")
        run_id = await api.submit(portal, network.parent, Clinic.params())
        with pytest.raises(api.Refusal, match=r"log\.trust_behind"):
            await api.statuses(site)
        shutil.copy(network.portal.trust, network.clinic.trust)
        listed = None
        async with asyncio.timeout(60):
            while not listed:
                await asyncio.sleep(0.1)
                with suppress(api.Refusal):
                    listed = await api.statuses(site)
    assert [(status.run_id, status.alerts) for status in listed] == [(run_id, ())]
