import shutil
import sqlite3
from contextlib import closing

import pytest

from handfast import api
from handfast.demo import apps
from tests.support.people import refused

pytestmark = pytest.mark.no_settling


async def assert_listed_as_loaded(session, run_ids):
    assert await api.statuses(session) == [await api.status(session, run_id) for run_id in run_ids]


async def test_the_list_agrees_with_each_runs_own_events_however_it_was_built(clinic):
    async def run(**changes):
        mode = changes.pop("mode", None)
        return (await api.run(session, clinic.parent, clinic.params(**changes), approval_mode=mode)).run_id

    async with clinic.connect() as session:
        run_ids = [await run(), await run(mrn="nobody"), await run(mrn="00125", mode="each_item")]
        clinic.emr.behaviour = apps.lies
        run_ids.append(await run(mrn="00124"))
        clinic.emr.behaviour = apps.behaves
        await api.export(session, clinic.folder / "log.jsonl")  # Its checkpoint is where the next fold starts.
        await assert_listed_as_loaded(session, run_ids)

    async with clinic.connect() as session:
        await api.reconcile(session, run_ids[1], "intake", "handled_outside")
        await api.decline(session, run_ids[2], "intake")
        await api.reconcile(session, run_ids[3], "intake", "not_saved")
        run_ids.append((await api.resume(session, run_ids[3])).run_id)
        await assert_listed_as_loaded(session, run_ids)
        assert [status.run_id for status in await api.statuses(session, last=2)] == run_ids[-2:]

        table = clinic.data_dir / "runs.db"
        table.write_bytes(b"damaged" * 1000)
        with refused("index.unusable"):
            await api.statuses(session)
        table.unlink()
        await assert_listed_as_loaded(session, run_ids)
        with closing(sqlite3.connect(table)) as db:
            states = [state for (state,) in db.execute("select state from run order by seq")]
        assert states == ["VERIFIED", "closed", "HALTED", "continued", "VERIFIED"]


@pytest.mark.slow
async def test_the_list_starts_again_when_the_log_is_another(clinic):
    async with clinic.connect() as session:
        await api.submit(session, clinic.parent, clinic.params())
        assert len(await api.statuses(session)) == 1
    shutil.rmtree(clinic.data_dir / "nats")
    async with clinic.connect() as session:
        await api.restored(session)
        run_ids = [await api.submit(session, clinic.parent, clinic.params()) for _ in range(2)]
    async with clinic.connect() as session:  # The services that `restored` started would move the runs on meanwhile.
        await assert_listed_as_loaded(session, run_ids)
