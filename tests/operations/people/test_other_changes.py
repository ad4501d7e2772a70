"""`reconcile --saved --accept-other-changes`, when a colleague worked on the same records meanwhile."""

import shlex

import pytest

from handfast import api

OLD = {"order": "SO-0", "customer": 1, "amount": "1.00"}


async def stopped_by(shop, colleague):
    """A run that is in doubt because `colleague` acted during its last save."""
    shop.app.save("invoices", OLD)
    shop.app.answer_saves("invoices", lambda request: colleague() and None)
    status = await shop.run(parts=[])
    assert status.outcome == "RECONCILIATION_REQUIRED"
    return status


def edit(shop, amount):
    shop.app.tables["invoices"][0]["amount"] = amount


async def accept(session, status, **options):
    return await api.reconcile(session, status.run_id, "invoice", "saved", accept_other_changes=True, **options)


async def test_an_accepted_change_lets_the_run_finish_with_no_seal(shop):
    stopped = await stopped_by(shop, lambda: edit(shop, "2.00"))
    async with shop.connect() as session:
        with pytest.raises(api.Refusal, match="add `--accept-other-changes`"):
            await api.reconcile(session, stopped.run_id, "invoice", "saved")
        await accept(session, stopped, revision=stopped.revision)
        status = await api.resume(session, stopped.run_id)
    receipt = await shop.receipt(status.run_id)
    assert (status.outcome, receipt.seal, receipt.children[-1].other_changes_accepted) == ("VERIFIED", False, True)
    assert (len(shop.app.saves("invoices")), status.outputs["invoice.invoice_no"]) == (1, "I-0002")
    await shop.export()


async def test_a_person_signs_only_for_the_changes_that_they_were_shown(shop):
    stopped = await stopped_by(shop, lambda: edit(shop, "2.00"))
    edit(shop, "3.00")
    async with shop.connect() as session:
        for revision in (None, stopped.revision):  # By the second, the latest read is one that they have not seen.
            with pytest.raises(api.Refusal, match=r"reconcile\.changes_differ"):
                await accept(session, stopped, revision=revision)
        shown = await api.evidence(session, stopped.run_id, "invoice")
        assert [difference.found for difference in shown.differences] == ["3.00"]
        assert (await accept(session, stopped, revision=shown.revision)).steps[-1].resolution == "saved"


async def test_a_change_that_was_undone_needs_no_accepting(shop):
    stopped = await stopped_by(shop, lambda: edit(shop, "2.00"))
    edit(shop, "1.00")
    async with shop.connect() as session:
        await accept(session, stopped)
        status = await api.resume(session, stopped.run_id)
    assert not (await shop.receipt(status.run_id)).children[-1].other_changes_accepted


@pytest.mark.parametrize("fault", ["wrong", "cut short"])
async def test_it_is_refused_if_the_save_is_wrong_or_the_list_is_not_whole(shop, fault):
    def colleague():
        edit(shop, "2.00")
        if fault == "cut short":
            shop.app.tables["invoices"][0].update({f"note_{number}": "x" for number in range(60)})
        else:
            shop.app.save("invoices", OLD | {"order": "SO-1"})

    stopped = await stopped_by(shop, colleague)
    async with shop.connect() as session:
        assert not (await api.evidence(session, stopped.run_id, "invoice")).may_accept_changes
        with pytest.raises(api.Refusal, match=r"reconcile\.not_confirmed"):
            await accept(session, stopped)


async def test_the_command_shows_what_is_new_and_the_flags_that_name_a_possible_duplicate(shop):
    stopped = await stopped_by(shop, lambda: shop.app.save("invoices", OLD | {"order": "SO-l"}))
    command = ["reconcile", stopped.run_id, "invoice"]
    async with shop.connect() as session:
        for named in ([], ["invoices:1"], ["invoices:1", "invoices:2"]):
            with pytest.raises(api.Refusal, match=r"reconcile\.possible_duplicate"):
                await accept(session, stopped, not_duplicates=named)
    edit(shop, "2.00")
    said = shop.cli(*command, "--saved", "--accept-other-changes", expect=1).stderr
    assert (said.count("New: "), "New: Changed in invoices, record 1" in said) == (1, True)
    flags = shlex.split(said.rpartition("answer with: ")[2])
    assert flags[2:4] == ["--not-duplicate", "invoices:2"]
    assert "Settled invoice" in shop.cli(*command, *flags).stdout
