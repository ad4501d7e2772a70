"""`keys share`, through the real services. The truth is the app's."""

import json
import shutil
from datetime import UTC, datetime, timedelta

import pytest

from handfast import api
from handfast.events.run.sealing import RunKeys
from handfast.operations.runs.indexer import Indexer
from handfast.operations.runs.opening import OpenedRuns
from handfast.operations.runs.requests import acting_as
from handfast.operations.runs.statuses import open_index
from handfast.operations.sharing import holders_of
from handfast.services.receipt.retention import sweep
from handfast.services.runtime.node import Node
from tests.support.deployment import Clinic
from tests.support.network import Network
from tests.support.people import add_person, assert_replays, key_id, logged, refused
from tests.support.web import Reply

HIDDEN = "values.not_sealed_to_us"


def today():
    return datetime.now().astimezone().date()


async def order(shop, session, number, approval_mode=None):
    params = shop.params(order_no=f"SO-{number}", email=f"{number}@example.org", parts=[])
    return await api.run(session, shop.parent, params, approval_mode=approval_mode)


async def opens(session, run_id, person) -> bool:
    try:
        return bool((await api.evidence(session, run_id, "account", person=person)).inputs)
    except api.Refusal as refusal:
        assert refusal.code in (HIDDEN, "values.erased")
        return False


async def test_someone_added_later_sees_approves_reconciles_corrects_and_resumes(shop):
    def saves_garbled(request):
        shop.app.save("invoices", request.fields | {"amount": "99.00"})
        return Reply({}, 500)

    async with shop.connect() as session:
        done = await order(shop, session, 1)
        shop.app.answer_saves("invoices", Reply({"error": "too small"}, 422), saves_garbled)
        stopped, doubted = await order(shop, session, 2), await order(shop, session, 3)
        asking = await order(shop, session, 4, "each_item")
        noor = add_person(shop, "Noor Haddad")
        with refused(HIDDEN) as hidden:
            await api.resume(session, stopped.run_id, params={"amount": "20.00"}, person=noor)
        assert "began before" in hidden.value.cause
        assert hidden.value.remedy.endswith("to share it with you: `handfast keys share 'Noor Haddad'`.")

        needing = (stopped.run_id, doubted.run_id, asking.run_id)
        assert (await api.share(session, "Noor Haddad")).runs == needing
        again = await api.share(session, "Noor Haddad")
        assert (again.runs, again.already_held, len(await logged(session, "share"))) == ((), 3, 3)

        # Each decision names the revision from before the share.
        await api.approve(session, asking.run_id, "customer", note="Mine", revision=asking.revision, person=noor)
        assert (await api.wait(session, asking.run_id)).waiting_for_person
        await api.approve(session, asking.run_id, "invoice", person=noor)
        assert (await api.wait(session, asking.run_id)).outcome == "VERIFIED"
        assert "too small" in (await api.evidence(session, stopped.run_id, "invoice", person=noor)).reply
        shop.app.tables["invoices"][1]["amount"] = "12.50"
        await api.reconcile(session, doubted.run_id, "invoice", "saved", revision=doubted.revision, person=noor)
        assert (await api.resume(session, doubted.run_id, person=noor)).outcome == "VERIFIED"
        corrected = {"params": {"amount": "20.00"}, "revision": stopped.revision}
        assert (await api.resume(session, stopped.run_id, **corrected, person=noor)).outcome == "VERIFIED"

        with refused(HIDDEN) as hidden:
            await api.evidence(session, done.run_id, "invoice", person=noor)
        assert f"--since {today()}`" in hidden.value.remedy
        assert (await api.share(session, "Noor Haddad", since=today() + timedelta(days=1))).runs == ()
        assert (await api.share(session, "Noor Haddad", since=today())).runs == (done.run_id,)
        assert (await api.status(session, done.run_id, outputs=True, person=noor)).outputs == done.outputs
        await assert_replays(session, shop)
    saved = sorted((row["order"], float(row["amount"])) for row in shop.app.tables["invoices"])
    assert saved == [("SO-1", 12.5), ("SO-2", 20), ("SO-3", 12.5), ("SO-4", 12.5)]


async def test_only_a_holder_shares_and_only_with_a_person_who_serves_every_system(clinic):
    async with clinic.connect() as session:
        run_id = (await api.run(session, clinic.parent, clinic.params(), approval_mode="each_item")).run_id
        sam, noor, lee = add_person(clinic, "Sam", ["emr"]), add_person(clinic, "Noor"), add_person(clinic, "Lee")
        await api.retire_key(session, key_id(add_person(clinic, "Gone")))
        for name in ("Nobody", "Gone", "executor"):
            with refused("share.unknown_person"):
                await api.share(session, name)
        assert (await api.share(session, "Sam")).left_out[run_id].code == "share.system"
        with refused(HIDDEN) as hidden:
            await api.evidence(session, run_id, "intake", person=sam)
        assert "does not serve billing" in hidden.value.cause
        assert (await api.share(session, "Lee", person=noor)).left_out[run_id].code == HIDDEN
        assert await logged(session, "share") == []

        await api.share(session, "Noor")
        assert (await api.share(session, "Lee", person=noor)).runs == (run_id,)
        assert (await api.evidence(session, run_id, "intake", person=lee)).inputs
        await api.retire_key(session, key_id(noor))
        async with session.open_log() as host:
            names = await holders_of(host.node, await host.node.follower.run(run_id))
        assert ("Lee" in names, "Noor" in names, "Sam" in names, len(names)) == (True, False, False, 2)
        await assert_replays(session, clinic)


@pytest.mark.parametrize("how", ["erase", "retention", "an erasure that overtakes the share"])
async def test_erasure_leaves_nothing_that_opens_a_shared_copy(shop, monkeypatch, how):
    record = Node.record

    async def erase_first(node, role, run, step, body, **options):
        if body.slot == "share":
            await api.erase(session, run.id)
        return await record(node, role, run, step, body, **options)

    async with shop.connect() as session, session.open_log() as host:
        run_id, noor = (await order(shop, session, 1)).run_id, add_person(shop, "Noor")
        if "overtakes" in how:
            monkeypatch.setattr(Node, "record", erase_first)
        shared = await api.share(session, "Noor", since=today())
        assert bool(shared.runs) == await opens(session, run_id, noor) == ("overtakes" not in how)
        if how == "erase":
            await api.erase(session, run_id)
        elif how == "retention":
            host.node.now = lambda: datetime.now(UTC) + timedelta(days=2)
            await sweep(host.node, host.store, timedelta(days=1))

        run = await host.node.follower.run(run_id)
        assert (len(run.shares), await opens(session, run_id, noor), await holders_of(host.node, run)) == (1, False, [])
        assert (await host.store.describe("HANDFAST_KEYS"))["state"]["messages"] == 0
        assert RunKeys(run={}, steps={}).with_shares(share.body for share in run.shares).run == {}
        await assert_replays(session, shop)


async def test_a_restore_keeps_the_shares_in_its_backup_and_later_ones_can_be_made_again(shop):
    async with shop.connect() as session:
        run_id = (await order(shop, session, 1, "each_item")).run_id
        noor, lee = add_person(shop, "Noor"), add_person(shop, "Lee")
        await api.share(session, "Noor")
        file = (await api.backup(session, shop.folder / "log.backup")).path
        await api.share(session, "Lee")
    async with shop.connect() as session:
        await api.restore(session, file)
    async with shop.connect() as session:
        assert [await opens(session, run_id, person) for person in (noor, lee)] == [True, False]
        assert (await api.share(session, "Lee", person=noor)).runs == (run_id,)
        assert await opens(session, run_id, lee)
        await assert_replays(session, shop)


async def test_a_share_brings_a_run_into_a_search_that_had_passed_it_over(shop):
    async with shop.connect() as session, session.open_log() as host:
        run = await host.node.follower.run((await order(shop, session, 1, "each_item")).run_id)
        noor = add_person(shop, "Noor")
        host.node.follower.refresh_trust()
        with open_index(session) as index:
            opened, found = OpenedRuns(index, acting_as(host.node, noor)), []
            for _ in range(2):
                await Indexer(index, host.node.follower, host.store).catch_up()
                await opened.catch_up()
                found.append(opened.holds(run.request.seq, "so-1"))
                await api.share(session, "Noor")
        assert found == [False, True]


async def test_a_batchs_file_goes_with_its_runs_and_is_erased_as_before(clinic):
    async def give(name, *lines):
        file = api.Upload(name, "\n".join(["MRN,Referral No,Reason,Amount", *lines]).encode())
        return await api.submit_batch(session, clinic.parent, file)

    async with clinic.connect() as session:
        done, stopped = await give("done.csv", "00123,R-1,knee,1"), await give("stopped.csv", "00777,R-2,hip,1")
        unstarted = await give("unstarted.csv", "00124,R-3,knee,1")
        for batch_id in (done, stopped):
            await api.run_batch(session, batch_id)
        noor = add_person(clinic, "Noor")
        assert "`handfast keys share Noor" in (await api.batch(session, stopped, person=noor)).hidden_because.remedy
        for wish in ("--show-values", "--results=results.csv"):
            assert "`handfast keys share Noor" in clinic.cli("batches", stopped, wish, "--person", noor).stderr
        assert "Values hidden from you" in clinic.cli("search", "--show-values", "--person", noor).stdout

        assert (await api.share(session, "Noor")).batches == (stopped, unstarted)
        names = [batch.name for batch in await api.batches(session, names=True, person=noor)]
        assert names == [None, "stopped.csv", "unstarted.csv"]
        assert (await api.share(session, "Noor", since=today())).batches == (done,)
        found = await api.batch(session, done, person=noor)
        assert found.cells[2] == ["00123", "R-1", "knee", "1"]
        await api.erase(session, found.rows[0].run_id)
        assert (await api.batch(session, done, person=noor)).hidden_because.code == "values.erased"
        assert (await api.share(session, "Noor", since=today())).left_out == {}
        await assert_replays(session, clinic)


async def test_the_command_says_what_it_shared_and_what_it_left_out(clinic):
    run_id = (await clinic.run(approval_mode="each_item")).run_id
    assert "handfast keys share 'نور'" in clinic.cli("keys", "add-person", "نور", "--out", "noor.pem").stdout
    add_person(clinic, "Sam", ["emr"])
    looking = ["status", run_id, "--show-values", "--person", "noor.pem"]
    hidden = clinic.cli(*looking, expect=None)
    assert "handfast keys share" in hidden.stderr and "knee" not in hidden.stdout

    left_out = clinic.cli("keys", "share", "Sam", expect=1).stdout
    assert "Sam has no key that serves all of billing, emr." in left_out and run_id in left_out
    assert json.loads(clinic.cli("keys", "share", "نور", "--since", "2026-01-01", "--json").stdout)["runs"] == [run_id]
    assert "knee" in clinic.cli(*looking, expect=None).stdout


@pytest.mark.slow
async def test_across_sites_a_persons_login_may_share_once_a_service_trusts_the_colleague(tmp_path, nats_server):
    with Network(tmp_path, nodes=1) as network:
        await network.lay_out().start_servers()
        network.serve()
        async with network.portal.connect() as session:
            run_id = (await api.run(session, network.parent, Clinic.params())).run_id
        async with network.desk.connect() as session:
            api.add_person(session, "Noor", noor := tmp_path / "noor.pem")
            with refused("key.unannounced"):
                await api.share(session, "Noor", since=today())
            shutil.copy(network.desk.folder / "trust.json", network.hub[0].folder / "trust.json")
            assert (await api.share(session, "Noor", since=today())).runs == (run_id,)
            assert (await api.evidence(session, run_id, "intake", person=noor)).inputs
        async with network.operator.connect() as session:  # Its trust.json still lacks the colleague.
            assert (await api.status(session, run_id)).alerts == ()
