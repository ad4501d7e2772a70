import pytest

from handfast import api
from tests.support import v1
from tests.support.people import refused

pytestmark = pytest.mark.no_settling


@pytest.mark.slow
async def test_sealed_code_gets_a_number_or_a_list_as_it_was_given(deployment):
    parent = v1.reviewed_claim(deployment, build='(out / "claim.txt").write_text(repr(given["patient"]))')
    async with deployment.connect() as session:
        for given in (["a", 7], "7"):
            run_id = (await api.run(session, parent, {"patient": given})).run_id
            [claim] = await api.files(session, run_id, "review", deployment.folder / "files")
            assert claim.read_text() == repr(given)


async def test_a_file_counts_by_its_content_and_is_shown_without_its_key(clinic):
    clinic.edit("intake", "reason: text}", "reason: text, letter: file}")
    clinic.configure(approval="each_item")
    letter, copy, other = (clinic.write(name, text) for name, text in [("a.txt", "Dear"), ("b", "Dear"), ("c", "Sir")])
    async with clinic.connect() as session:

        async def submit(path):
            return await api.submit(session, clinic.parent, clinic.params(letter=str(path)), key="R-1")

        with refused("file.unreadable"):
            await submit(clinic.folder / "none")
        run_id = await submit(letter)
        assert await submit(copy) == run_id
        with refused("run.key_conflict"):
            await submit(other)
        worklist = clinic.write("lists/one.csv", "mrn,referral_no,reason,amount,letter\n00123,R-1,knee,125.10,../b")
        done = await api.run_worklist(session, clinic.parent, worklist, reading=api.Reading(key_column="referral_no"))
        assert [row.run_id for row in done.rows] == [run_id]

        await api.decline(session, run_id, "intake")
        later = (await api.resume(session, run_id)).run_id
        [shown] = [given.value for given in (await api.evidence(session, later, "intake")).inputs if given.is_file]
        assert shown.startswith("a.txt (4 bytes, sha256 ")
        [saved] = await api.files(session, later, "intake", clinic.folder / "files")
        assert (saved.name, saved.read_text()) == ("letter.txt", "Dear")
