"""A run's id by a prefix."""

from collections import Counter

import pytest

from handfast import api


async def test_every_operation_takes_a_unique_prefix(shop):
    status = await shop.run(approval_mode="each_item", parts=[])
    short, log = status.run_id[:8], shop.folder / "one.jsonl"
    async with shop.connect() as session:
        assert (await api.wait(session, short)).run_id == status.run_id
        assert (await api.cancel(session, short)).outcome == "HALTED"
        later = await api.resume(session, short)
        assert later.continues == status.run_id
        assert (await api.decline(session, later.run_id[:12], "customer")).outcome == "HALTED"
        await api.export(session, log, run_id=status.run_id[:12])
    assert shop.cli("visualize", status.run_id[:12]).stdout == shop.cli("visualize", status.run_id).stdout
    audit = await api.replay(log, shop.trust, explain=short)
    assert (audit.holds, audit.one_run, bool(audit.timeline)) == (True, status.run_id, True)


async def test_a_prefix_of_several_runs_lists_them_and_one_of_none_is_unknown(shop):
    async with shop.connect() as session:
        ids = sorted([await api.submit(session, shop.parent, shop.params()) for _ in range(17)])
        [(shared, _)] = Counter(run_id[0] for run_id in ids).most_common(1)  # There are only 16 digits.
        with pytest.raises(api.Refusal, match=r"run\.ambiguous") as refused:
            await api.cancel(session, shared)
        assert [run_id for run_id in ids if run_id in refused.value.cause] == [i for i in ids if i.startswith(shared)]
        for nothing in ("", "*", "0" * 31):
            with pytest.raises(api.Refusal, match=r"run\.unknown"):
                await api.status(session, nothing)
        await api.export(session, shop.folder / "log.jsonl")
    with pytest.raises(api.Refusal, match=r"run\.ambiguous"):
        await api.replay(shop.folder / "log.jsonl", shop.trust, explain=shared)
