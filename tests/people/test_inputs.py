from handfast import api
from tests.support import v1


async def test_sealed_code_gets_a_number_or_a_list_as_it_was_given(deployment):
    parent = v1.reviewed_claim(deployment, build='(out / "claim.txt").write_text(repr(given["patient"]))')
    async with deployment.connect() as session:
        for given in (["a", 7], "7"):
            run_id = (await api.run(session, parent, {"patient": given})).run_id
            [claim] = await api.files(session, run_id, "review", deployment.folder / "files")
            assert claim.read_text() == repr(given)
