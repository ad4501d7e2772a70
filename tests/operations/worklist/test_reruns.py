"""Running a worklist in part, in rehearsal, or again under another key."""

import json

import pytest

from handfast import api
from handfast.operations.worklist import rekeying
from tests.operations.worklist.test_running import numbers, referrals, results, work, write
from tests.support.people import refused, stored
from tests.support.workbooks import formula, xlsx

pytestmark = pytest.mark.no_settling

HEADINGS = ["MRN", "Referral No", "Reason", "Amount"]


@pytest.mark.parametrize("at_once", [1, 64], ids=["listing", "asking"])
async def test_a_file_is_not_run_again_under_another_kind_of_key(clinic, monkeypatch, at_once):
    monkeypatch.setattr(rekeying, "_LOOK_UPS_AT_ONCE", at_once)
    lines = [f"{line},T{number}" for number, line in enumerate(referrals(clinic, 3))]
    columns = {None: "without `--key-column`", "Ticket": "--key-column Ticket", "Referral No": '"Referral No"'}
    async with clinic.connect() as session:

        async def run(name, rows, key, **options):
            path = clinic.write(name, "\n".join([",".join([*HEADINGS, "Ticket"]), *rows]))
            return await api.run_worklist(session, clinic.parent, path, reading=api.Reading(key_column=key), **options)

        for line, (first, advice) in zip(lines, columns.items(), strict=True):
            [done] = (await run("list.csv", [line], first)).rows
            for other in columns.keys() - {first}:
                with refused("worklist.key_changed") as raised:
                    await run("elsewhere/copy.csv", ["00123,R-new,knee,1,T9", line], other, skip_bad_rows=True)
                assert f"row 3: It was already run, as {done.run_id}" in raised.value.cause
                assert advice in raised.value.remedy
            assert (await run("elsewhere/copy.csv", [line], first)).started == 0
        assert len(await api.statuses(session)) == len(clinic.emr.saves_received) == 3

        assert (await run("list.csv", [lines[1].replace("T1", "T7")], "Ticket")).started == 1  # The same kind of key.
        assert (await run("list.csv", [lines[1]], None, as_new_work=True)).started == 1


async def test_a_corrected_row_is_known_under_another_key_too(clinic):
    reading = api.Reading(key_column="Referral No")
    async with clinic.connect() as session:
        await work(session, clinic, ["00l23,R-1,knee,1"], reading=reading)
        assert (await work(session, clinic, ["00123,R-1,knee,1"], reading=reading, retry_halted=True)).verified
        with refused("worklist.key_changed"):
            await work(session, clinic, ["00123,R-1,knee,1"], dry_run=True)


async def test_a_row_whose_cell_was_sent_as_stored_is_not_new_work_as_shown(clinic):
    path = clinic.folder / "list.xlsx"
    path.write_bytes(xlsx([HEADINGS, ["00123", "R-1", "a_x000D_b", (formula(1250.1 - 1200), "0.00")]]))
    async with clinic.connect() as session:
        await work(session, clinic, ["00123,R-1,a_x000D_b,50.0999999999999"])  # As version 0.1.0 read that workbook.
        with refused("worklist.key_changed"):
            await api.run_worklist(session, clinic.parent, path)


def test_a_dry_run_prints_the_values_that_are_then_saved(clinic):
    lines = [HEADINGS, [(123, "00000"), "R-1", "a_x000D_\nb", (formula(1250.1 - 1200), 4)], ["00124", "R-2", "x", 1]]
    (clinic.folder / "list.xlsx").write_bytes(xlsx(lines, rows={3: 'hidden="1"'}))
    command = ["run", "referral", "--worklist=list.xlsx", "--hidden-rows=skip"]
    assert clinic.cli(*command, "--dry-run").stdout.splitlines()[:2] == [
        r'Row 2: mrn="00123" referral_no="R-1" reason="a\nb" amount="50.10"',
        "Hidden rows that were left out: 3.",
    ]
    assert json.loads(clinic.cli(*command, "--json").stdout)["values"] == {}
    assert [row["reason"] for row in clinic.emr.records()] == ["a\nb"]
    assert [row["amount"] for row in clinic.billing.records()] == ["50.10"]


def test_skipping_bad_rows_runs_the_rest_lists_them_and_exits_1(clinic):
    lines = referrals(clinic, 3)
    command = ["run", "referral", "--worklist=list.csv", "--key-column=Referral No", "--skip-bad-rows"]
    write(clinic, [lines[0].replace("125.10", "lots"), lines[1], lines[2].replace("knee", "")])
    assert "3 rows: 2 skipped, 1 done and checked." in clinic.cli(*command, expect=1).stdout
    assert [(row["row"], row["status"], row["code"], row["Amount"]) for row in results(clinic)] == [
        ("2", "Skipped", "param.mistyped", "lots"),
        ("3", "Done and checked", "", "125.10"),
        ("4", "Skipped", "param.missing", "125.10"),
    ]
    assert stored(clinic) == (numbers(lines[1:2]),) * 2

    write(clinic, [lines[0], lines[1].replace("125.10", "99"), lines[2]])
    clinic.cli(*command, expect=1)
    assert [row["code"] for row in results(clinic)] == ["", "run.key_conflict", ""]
    assert stored(clinic) == (numbers(lines),) * 2


async def test_where_every_row_is_bad_all_are_listed(clinic):
    async with clinic.connect() as session:
        for dry_run in (True, False):
            bad = [f"1,R-{number},,1" for number in range(30)]
            done = await work(session, clinic, bad, skip_bad_rows=True, dry_run=dry_run)
            assert (done.verified, done.started, len(done.rows)) == (False, 0, 30)
    assert len(results(clinic)) == 30
