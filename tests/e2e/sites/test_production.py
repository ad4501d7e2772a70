"""The site has the last word, whatever the submitter's deploy.yaml and the hub's allow."""

import asyncio
import json
from datetime import UTC, datetime, timedelta

import pytest

from handfast import api
from handfast.contracts.admission import LOCAL_DEV_KEY, signer_id
from handfast.contracts.keys import PrivateKey
from handfast.contracts.trust import QUALIFY_WORKFLOW, Role, TrustedKey, qualifier_entry
from handfast.demo import workspace
from handfast.operations.plans.loading import load_plan
from handfast.services.runtime.worker import background
from handfast.services.site.bundles import Bundle
from handfast.services.site.keyring import read_key
from tests.support.admissions import sign_admission
from tests.support.deployment import Clinic, outcomes
from tests.support.network import Network


@pytest.fixture
def lax(tmp_path, nats_server, monkeypatch):
    """Only the clinic is in production."""
    with Network(tmp_path, production=False) as network:
        network.topology["sites"]["clinic"]["settings"] = {"production": True}
        monkeypatch.setenv("EMR_URL", network.lay_out().emr.url)
        yield network


async def served(network, work):
    """Do some work as a person, with the hub's and the clinic's services in this process."""
    await network.start_servers()
    async with (
        network.hub[0].connect() as hub,
        network.clinic.connect() as site,
        network.desk.connect() as desk,
        background(api.serve(hub, ["admission", "receipt"])),
        background(api.serve(site, ["executor", "verifier"])),
        asyncio.timeout(60),
    ):
        return await work(desk)


@pytest.mark.parametrize(
    ("settings", "code"),
    [
        ({"policy": "regulated"}, "site.policy_too_weak"),
        ({"approval": None}, "site.approval_too_weak"),
        ({"parents": ["0" * 64]}, "site.parent_not_pinned"),
    ],
)
async def test_a_site_refuses_weaker_terms_and_parents_that_it_does_not_list(lax, settings, code):
    lax.clinic.configure(**settings)
    status = await served(lax, lambda desk: api.run(desk, lax.parent, Clinic.params()))
    assert outcomes(status) == [("HALTED_BEFORE_EFFECT", code), ("NOT_STARTED", None)]
    assert lax.emr.saves_received == []


async def test_a_site_serves_a_parent_that_it_lists(lax):
    async def until_intake_is_done(desk):
        run_id = await api.submit(desk, lax.parent, Clinic.params())
        while (step := (await api.status(desk, run_id)).steps[0]).outcome is None:
            await asyncio.sleep(0.05)
        return step.outcome

    lax.clinic.configure(parents=[load_plan(lax.parent, with_paths=False).parent_digest])
    assert await served(lax, until_intake_is_done) == "VERIFIED"


async def test_a_production_site_refuses_trials_and_compositions(lax):
    lax.desk.configure(keys={"qualifier": str(lax.out / "staging/keys/qualifier.pem")})
    author = lax.author
    children = {step: author / step for step in ("intake", "posting")}
    api.compose(author / "composed", children, handoffs=["intake.patient_id=posting.patient_id"])

    async def both(desk):
        trial = await api.qualify(desk, author / "intake", author / "cases/intake.yaml", author / "out.json")
        return trial.trials[0].code, (await api.run(desk, author / "composed", Clinic.params())).steps[0].code

    assert await served(lax, both) == ("site.not_admitted", "site.not_admitted")
    assert lax.emr.saves_received == []


def _listed(key, **terms):
    return {key.id: TrustedKey.of(key, Role.PERSON, "someone", **terms).model_dump(mode="json")}


def _signer(key, **terms):
    return {signer_id(key.public_key): qualifier_entry(key, **terms)[signer_id(key.public_key)].model_dump(mode="json")}


@pytest.mark.parametrize(
    ("section", "entry"),
    [
        ("keys", _listed(PrivateKey.generate(), development=True)),
        ("keys", _listed(LOCAL_DEV_KEY)),
        ("qualification", _signer(PrivateKey.generate(), development=True)),
        ("qualification", _signer(LOCAL_DEV_KEY, development=False)),
    ],
)
async def test_production_refuses_a_development_key_anywhere_in_trust(tmp_path, section, entry):
    network = Network(tmp_path)
    network.generate()
    config, path = network.out / "hub1/deploy.yaml", network.out / "hub1/trust.json"
    async with api.connect(config) as started_before:
        sound = started_before.keys.trust()
        trust = json.loads(path.read_text())
        trust[section] |= entry
        path.write_text(json.dumps(trust))
        assert started_before.keys.trust() == sound
    async with api.connect(config) as session:
        with pytest.raises(api.Refusal, match=r"is a development key|local-dev signer"):
            await api.serve(session, ["admission"])


async def test_one_command_carries_on_the_runs_that_outlived_their_admission(network):
    qualifier, long_ago = read_key(network.out / "staging/keys/qualifier.pem"), datetime.now(UTC) - timedelta(days=2)
    digest = Bundle.read(network.author / "posting").digest
    expired = sign_admission(digest, qualifier, starts=long_ago, workflow=QUALIFY_WORKFLOW)
    (network.author / "admissions/posting.json").write_text(expired.model_dump_json())
    workspace.write_process(network.author)
    await network.start_servers()
    network.serve()
    async with network.portal.connect() as session:
        for mrn in ("00123", "00124"):
            halted = await api.run(session, network.parent, Clinic.params(mrn=mrn))
            assert outcomes(halted) == [("VERIFIED", None), ("HALTED_BEFORE_EFFECT", "admission.expired")]

    network.admit()
    resume = ("resume", "--all", "--code=admission.expired", "--process=referral", "--parent", network.parent, "--yes")
    await asyncio.to_thread(network.desk.cli, *resume)
    assert [len(app.saves_received) for app in (network.emr, network.billing)] == [2, 2]
    assert len(network.billing.records()) == 2
