"""A new version of `posting` is deployed while a run waits for approval, and the services are restarted."""

import os
import shutil
import time

import pytest

from handfast import api
from tests.support.deployment import outcomes

pytestmark = pytest.mark.no_settling


def copies(clinic):
    return [path for path in clinic.data_dir.glob("kept-bundles/*/*/capability.yaml") if "# Post" in path.read_text()]


def list_bundles(clinic, *folders):
    billing = {
        "act": {"url": clinic.billing.url},
        "read": {"database": "sqlite:///billing.db"},
        "bundles": list(folders),
    }
    emr = {"act": {"url": clinic.emr.url}, "read": {"url": clinic.emr.url, "database": "sqlite:///emr.db"}}
    clinic.configure(systems={"emr": emr, "billing": billing})


async def begin_and_deploy(clinic):
    clinic.configure(keep_bundles=True)
    waiting = await clinic.run(approval_mode="each_item")
    admission_id = clinic.admission_id("posting")
    clinic.edit("posting", "# Post", "# Version 2. It will post")
    clinic.edit("posting", "from charges", "from a_table_to_come")
    return waiting.run_id, admission_id


async def finish(clinic, run_id):
    async with clinic.connect() as session:
        for step in ("intake", "posting"):
            if (await api.wait(session, run_id)).outcome is None:
                await api.approve(session, run_id, step)
        return await api.wait(session, run_id)


@pytest.mark.parametrize("listed", [False, True])
async def test_a_run_ends_on_the_version_that_it_began_on_and_a_new_run_gets_the_new_one(clinic, listed):
    if listed:
        list_bundles(clinic, "posting")
    run_id, admission_id = await begin_and_deploy(clinic)
    ended = await finish(clinic, run_id)
    assert (ended.outcome, ended.steps[1].admission_id, len(clinic.billing.records())) == ("VERIFIED", admission_id, 1)
    assert outcomes(await clinic.run(referral_no="R-2"))[1] == ("HALTED_BEFORE_EFFECT", "read.failed")


@pytest.mark.slow
@pytest.mark.parametrize("how", ["revoked", "unlisted", "removed", "altered", "aged", "not kept"])
async def test_an_old_version_can_be_withdrawn_and_is_never_believed_unseen(clinic, how):
    list_bundles(clinic, "posting")
    run_id, admission_id = await begin_and_deploy(clinic)
    (copy,) = copies(clinic)
    if how == "revoked":
        async with clinic.connect() as session:
            await api.revoke(session, admission_id)
    elif how == "unlisted":
        list_bundles(clinic, shutil.copytree(clinic.folder / "posting", clinic.folder / "posting-2").name)
    elif how == "removed":
        shutil.rmtree(clinic.folder / "posting")
    elif how == "altered":
        copy.write_text(copy.read_text() + "\n")
    elif how == "aged":
        os.utime(copy.parent, (0, time.time() - 31 * 86_400))
    else:
        clinic.configure(keep_bundles=None)
    code = {"revoked": "admission.revoked", "removed": "bundle.not_found"}.get(how, "admission.digest_mismatch")
    assert outcomes(await finish(clinic, run_id))[1] == ("HALTED_BEFORE_EFFECT", code)
    assert (clinic.billing.saves_received, copy.exists()) == ([], how != "aged")


async def test_an_edit_that_was_never_admitted_halts_new_runs(clinic):
    clinic.configure(keep_bundles=True)
    assert (await clinic.run()).outcome == "VERIFIED"
    clinic.edit("posting", "# Post", "# Changed. Post", readmit=False)
    assert outcomes(await clinic.run(referral_no="R-2"))[1] == ("HALTED_BEFORE_EFFECT", "admission.digest_mismatch")
