"""`run`, `status` and `verify` say what each step did."""

import asyncio

import pytest

from handfast import api
from handfast.cli import views
from tests.support.names import DISGUISED, NAMES
from tests.support.people import add_person
from tests.support.web import HANG_UP, Reply


@pytest.mark.slow
async def test_a_long_list_is_counted_and_only_what_needs_attention_is_shown(shop):
    shop.configure(patience=60)
    shop.app.answer_saves("lines", Reply({}, 429), None, None, HANG_UP)
    status = await shop.run(parts=[{"sku": f"part-{n}", "count": 1} for n in range(30)], billable=False)
    said = "\n".join(views.run_lines(status))
    assert "account on shop: Found, nothing saved" in said
    assert "reserve on shop, 30 items: 2 saved, 1 check the record, 27 not started" in said
    assert f"handfast reconcile {status.run_id} reserve:3 --saved" in said and "reserve:2" not in said
    assert "reserve:1 to reserve:30" in shop.cli("reconcile", status.run_id, "reserve", "--saved", expect=2).stderr
    shop.cli("reconcile", status.run_id, "reserve:3", "--not-saved")
    shop.cli("status", status.run_id, "--files", "files", "--run-dir", "kept")
    verified = shop.cli("verify", "kept/receipt.json").stdout
    assert "; found, nothing saved" in verified
    assert "item 1: Done and checked; saved; attempts: busy, replied" in verified
    finished = shop.cli("resume", status.run_id).stdout
    assert "30 items: 30 saved" in finished and "Skipped\n    Its condition on billable did not hold." in finished
    assert "invoice on shop: Skipped\n" in shop.cli("verify", finished.split()[-1]).stdout


async def test_a_waiting_step_says_for_what_and_until_when(shop):
    shop.configure(patience=600)
    shop.app.meddle = lambda request: Reply({}, 503)
    async with shop.connect() as session, asyncio.timeout(60):
        run_id = await api.submit(session, shop.parent, shop.params())
        waiting = asyncio.create_task(api.wait(session, run_id))
        while not (status := await api.status(session, run_id)).steps[0].waiting_until:
            await asyncio.sleep(0.05)
        waiting.cancel()
    headline, step, *_ = views.run_lines(status)
    assert headline.endswith(": Waiting") and "Waiting for shop to recover" in step
    assert step.endswith(f"HTTP 503. It waits until {status.steps[0].waiting_until:%F %T}Z at the latest")


async def test_items_are_approved_by_name_and_not_by_whoever_corrected_the_run(shop):
    shop.configure(separate_approver=True)
    lee, max_ = add_person(shop, "lee"), add_person(shop, "max")
    shop.app.save("customers", {"email": "kim@example.org", "name": "Kim", "account": 1})
    stopped = await shop.run(approval_mode="each_item", billable=False)
    assert "Approved reserve:1" in shop.cli("approve", stopped.run_id[:8], "reserve:1", "--person", lee).stdout
    async with shop.connect() as session:
        await api.wait(session, stopped.run_id)
        await api.cancel(session, stopped.run_id)
        later = await api.resume(session, stopped.run_id, params={"amount": "13"}, person=lee)
        with pytest.raises(api.Refusal, match="You corrected its inputs"):
            await api.approve(session, later.run_id, "reserve:2", person=lee)
        await api.approve(session, later.run_id, "reserve:2", person=max_)


async def test_each_item_of_a_list_has_its_file_written_to_a_folder_of_its_own(shop):
    shop.edit("reserve", "count: integer}", "count: integer, drawing: file}")
    drawing = shop.write("drawing.txt", "M6")
    status = await shop.run(drawing=str(drawing), approval_mode="each_item")
    shop.cli("status", status.run_id, "--files", "files")
    written = {str(path.relative_to(shop.folder)): path.read_text() for path in shop.folder.glob("files/*/*")}
    assert written == {"files/reserve:1/drawing.txt": "M6", "files/reserve:2/drawing.txt": "M6"}


async def test_names_read_as_typed_and_what_could_disguise_them_is_spelled_out(shop):
    def saves_garbled(request):
        shop.app.save("customers", request.fields | {"name": "".join(reversed(NAMES))})
        return Reply({"error": NAMES[1]}, 500)

    shop.app.answer_saves("customers", saves_garbled)
    status = await shop.run(name=" ".join([*NAMES, *DISGUISED]))
    said = shop.cli("status", status.run_id, "--show-values").stdout
    typed = " ".join([*NAMES, *DISGUISED.values()])
    assert f"name = {typed}" in said and f"expected {typed}, found {''.join(reversed(NAMES))}" in said
    assert not any(name in said for name in DISGUISED)
