"""What SECURITY.md says of each key. The thief can write to the log; what it *can* do is tested too."""

import asyncio
import shutil

import pytest
import yaml

from handfast import api
from handfast.contracts.keys import derive, dsse_message
from handfast.contracts.policy import Terms
from handfast.contracts.receipts.parent import Receipt
from handfast.contracts.trust import Role
from handfast.demo import apps
from handfast.events.log import bodies
from handfast.events.log.signing import PAYLOAD_TYPE, Entry
from handfast.events.log.slots import Address, Slot
from handfast.events.run.sealing import RunKeys
from handfast.operations.plans.loading import load_plan
from handfast.services.site.keyring import read_key
from tests.support.deployment import outcomes
from tests.support.exports import found
from tests.support.faults import until
from tests.support.history import History, key

pytestmark = pytest.mark.no_settling

# A gated save from its request to its receipt, and then the operator's own events. Each is signed `by` some key.
STORY = [
    ("request", {"submitter", "person"}, lambda log, by: log.request(terms=Terms(), by=by)),
    ("answer", {"person"}, lambda log, by: (log.ask("intake"), log.answer("intake", by=by))),
    ("permit", {"admission"}, lambda log, by: log.permit("intake", by=by)),
    ("baseline", {"verifier"}, lambda log, by: log.baseline("intake", by=by)),
    ("claim", {"executor"}, lambda log, by: log.claim("intake", by=by)),
    ("action", {"executor"}, lambda log, by: log.act("intake", by=by)),
    ("check", {"verifier"}, lambda log, by: log.check("intake", by=by)),
    ("receipt", {"receipt"}, lambda log, by: (log.withhold("posting"), log.receipt(by=by))),
    ("retirement", {"operator"}, lambda log, by: log.announce(bodies.Retired(key_id=key("executor").id), by)),
]


@pytest.mark.parametrize("thief", [*Role, "qualifier"])
def test_a_key_signs_only_its_own_roles_part_of_a_run(thief):
    accepted = []
    for position, (name, _, write) in enumerate(STORY):
        log = History()
        for _, owners, earlier in STORY[:position]:
            earlier(log, min(owners))
        assert log.rejections == []
        write(log, thief)
        accepted += [] if log.rejections else [name]
    assert accepted == [name for name, owners, _ in STORY if thief in owners]


async def test_which_keys_open_a_runs_values(clinic):
    async with clinic.connect() as session, session.open_log() as host:
        run = await host.node.follower.run(await api.submit(session, clinic.parent, clinic.params()))
        sealed = RunKeys.parse(await host.store.get_keys(run.request.body.keys_at))

    def opens(path, step):
        try:
            return bool(sealed.open([read_key(path)], step))
        except api.Refusal:
            return False

    held = list((clinic.data_dir / "keys").glob("*.pem"))
    assert {path.stem for path in held} == {*Role, "qualifier"}
    assert {path.stem for path in held if opens(path, None)} == {"admission", "person"}
    assert {path.stem for path in held if opens(path, "intake")} == {"executor", "verifier"}


async def test_a_trusted_key_can_stop_every_host_until_the_operator_answers(clinic):
    services, stolen = clinic.serve(), read_key(clinic.data_dir / "keys/submitter.pem")
    data = b'{"type":"handfast.plan.v99","data":{}}'
    signature = stolen.sign(dsse_message(PAYLOAD_TYPE, data))
    async with clinic.connect() as session, session.open_log() as host:

        def from_a_later_version(mark):
            return host.store.append(Entry(0, Address(Slot.PLAN, mark=mark).subject, stolen.id, signature, data))

        run_id = (await api.run(session, clinic.parent, clinic.params(), approval_mode="each_item")).run_id
        seq = await from_a_later_version("first")
        await until(lambda: "log.newer_version" in services.output.read_text())
        with pytest.raises(api.Refusal, match=r"log\.newer_version"):
            await api.retire_key(session, stolen.id)

        await api.acknowledge(session, seq, "Written with a stolen key.")
        await api.retire_key(session, stolen.id)
        await from_a_later_version("second")
        await api.approve(session, run_id, "intake")
        assert (await api.wait(session, run_id)).steps[0].outcome == "VERIFIED"


@pytest.fixture
def decoy(tmp_path_factory):
    """The thief's own copy of the EMR."""
    with apps.emr(tmp_path_factory.mktemp("decoy")) as made:
        yield made


def reach_emr(clinic, side, **access):
    systems = yaml.safe_load(clinic.config.read_text())["systems"]
    systems["emr"][side] |= access
    clinic.configure(systems=systems)


async def test_an_executor_can_take_a_save_elsewhere_and_it_is_never_verified(clinic, decoy):
    reach_emr(clinic, "act", url=decoy.url)
    assert (await clinic.run()).outcome == "RECONCILIATION_REQUIRED"
    assert [record["reason"] for record in decoy.records()] == ["knee"]
    assert clinic.emr.records() == clinic.billing.records() == []


async def test_an_executor_that_says_it_sent_nothing_is_believed(desk):
    log = History()
    log.request()
    log.start("intake")
    log.act("intake", "withheld")
    log.receipt()
    assert log.outcomes[0] == "HALTED_BEFORE_EFFECT"
    assert (await desk.replay(log)).holds


async def test_a_verifier_that_lies_misdirects_both_saves_and_the_log_still_replays(clinic, decoy):
    decoy.sql("update patients set mrn = iif(id = 'P-7002', '00123', '')")
    reach_emr(clinic, "read", database=f"sqlite:///{decoy.database}")
    assert (await clinic.run(mrn="00123")).outcome == "VERIFIED"
    assert clinic.emr.sql("select id from patients where mrn = '00123'") == [{"id": "P-7001"}]
    assert [record["patient_id"] for app in (clinic.emr, clinic.billing) for record in app.records()] == ["P-7002"] * 2
    await clinic.export()


def test_an_admission_key_can_let_two_runs_save_to_the_same_records_at_once():
    log = History()
    for scope in ("a patient", "the same patient, under another tag"):
        log.request()
        log.permit("intake", scope=scope)
        log.baseline("intake")
        log.claim("intake")
    assert log.rejections == []


async def test_a_forged_receipt_passes_verify_and_not_replay(desk):
    log = History()
    log.request()
    log.save("intake")
    log.save("posting")
    log.receipt()
    never_ran = log.run.statement.predicate.model_copy(update={"run_id": "f" * 32})
    forged = Receipt.sign(log.run.statement.model_copy(update={"predicate": never_ran}), key("receipt"))
    file = desk.write("receipt.json", [forged.model_dump_json().encode()])

    assert [code for *_, code in found(await desk.replay(log, receipts=[file]))] == ["receipt.not_logged"]
    assert api.verify(file, desk.trust).predicate.outcome == "VERIFIED"


@pytest.mark.parametrize("thief", ["receipt", "operator"])
async def test_a_false_archive_makes_hosts_forget_an_open_run_and_replay_finds_it(desk, thief):
    log = History(version=2)
    run_id = log.request().id
    through, nothing = log.ledger.position, "0" * 64
    parts = {"digest": nothing, "shards": (nothing,), "lasting": nothing, "kept": nothing}
    parts["fingerprint"] = log.entries[through - 1].fingerprint
    false = bodies.Archived(after=0, through=through, chain=log.ledger.chain, file="nowhere", runs=1, **parts)
    log.append(Address(Slot.ARCHIVE, mark=str(through)), false, thief)
    assert (log.rejections, log.ledger.live_ids) == ([], [])
    assert (run_id, "rule.archive") in [(run, code) for _, run, code in found(await desk.replay(log))]


def test_an_operators_key_can_retire_every_key_for_good():
    log = History()
    for role in sorted(Role, key=Role.OPERATOR.__eq__):
        log.announce(bodies.Retired(key_id=key(role).id))
    assert log.rejections == []
    log.announce_keys()
    assert log.broken_rules == ["rule.retired"]


async def test_a_qualifier_cannot_make_a_site_run_a_bundle_that_it_does_not_hold(clinic):
    shutil.copytree(clinic.folder / "intake", clinic.folder / "deployed")
    systems = yaml.safe_load(clinic.config.read_text())["systems"]
    clinic.configure(systems=systems | {"emr": systems["emr"] | {"bundles": ["deployed"]}})
    clinic.serve()
    clinic.edit("intake", 'reason: "{reason}"', "reason: the thief's")
    async with clinic.connect() as session, asyncio.timeout(120):
        status = await api.wait(session, await api.submit(session, clinic.parent, clinic.params()))
    assert outcomes(status)[0] == ("HALTED_BEFORE_EFFECT", "admission.digest_mismatch")
    assert clinic.emr.saves_received == []


async def test_the_run_keys_secret_confirms_a_guess_at_a_key(clinic):
    async with clinic.connect() as session:
        run_id = await api.submit(session, clinic.parent, clinic.params(), key="R-7")
        secret = session.keys.run_keys_secret
    work = load_plan(clinic.parent, with_paths=False).work_digest
    guesses = (f"R-{number}" for number in range(10))
    assert [guess for guess in guesses if derive(secret, "run", work, guess).hex().startswith(run_id)] == ["R-7"]
