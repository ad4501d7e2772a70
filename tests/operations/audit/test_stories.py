"""`replay --explain` and `--report` tell what each step did: found, skipped, waited, or tried again."""

from handfast import api
from tests.support.web import Reply


async def story(shop, run_id, **options):
    async with shop.connect() as session:
        await api.export(session, shop.folder / "one.jsonl", run_id=run_id)
    audit = await api.replay(shop.folder / "one.jsonl", shop.trust, explain=run_id, **options)
    assert audit.findings == []
    assert [moment.words for moment in audit.timeline if "signed its" in moment.words] == []
    steps = {moment.step for moment in audit.timeline}
    return {step: " ".join(moment.words for moment in audit.timeline if moment.step == step) for step in steps}


async def test_a_found_or_skipped_step_is_not_told_as_a_save(shop):
    status = await shop.run(parts=[], billable=False)
    told = await story(shop, status.run_id, report=shop.folder / "report.html")
    assert [step for step, words in told.items() if "a save may have been sent" in words] == ["customer"]
    assert "found the record in shop" in told["account"] and "Found, nothing saved" in told["account"]
    assert "The list parts is empty." in told["reserve"]
    assert "Its condition on billable did not hold." in told["invoice"]
    report = (shop.folder / "report.html").read_text()
    assert "<td>job</td><td>invoice</td><td>1</td>" in report
    assert "<td><bdi>account</bdi> on shop</td><td>0, and 1 found</td>" in report


async def test_attempts_items_and_corrections_are_told_from_an_export_of_one_run(shop):
    shop.configure(patience=60)
    shop.app.answer_saves("lines", Reply({}, 429), Reply({}, 422))
    stopped = await shop.run()
    told = (await story(shop, stopped.run_id))["reserve:1"]
    assert "it was busy" in told and "Another attempt follows" in told
    assert "Attempt 2: The system replied that it refused" in told
    async with shop.connect() as session:
        status = await api.resume(session, stopped.run_id, params={"amount": "13"})
    told = (await story(shop, status.run_id))[None]
    assert "parts (2 items)" in told and "They corrected amount." in told and "outputs were sealed" in told
