"""Writes the log that later releases must still open, and the names that they must keep.

Run `python -m tests.release.stored_log` when a release is made, and never again for that version.
"""

import asyncio
import json
import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path

from handfast import api
from handfast.demo import apps
from tests.release import surface
from tests.release.stored import FIXTURES
from tests.support import v1
from tests.support.deployment import Clinic

FOLDER = Path(__file__).with_name("stored_logs")


async def live(clinic, out):
    """One run of each ending, an approval, a continuation, sealed code, an erasure, a revocation and an open run."""
    async with clinic.connect() as session:
        verified = await api.run(session, clinic.parent, clinic.params(), run_dir=clinic.folder / "run")
        await api.disclose(session, verified.run_id, "intake.patient_id", out / "disclosure.json")
        await api.erase(session, verified.run_id)
        await api.export(session, clinic.folder / "earlier.jsonl")

        clinic.billing.behaviour = apps.lies
        doubted = await api.run(session, clinic.parent, clinic.params(referral_no="R-2"))
        clinic.billing.behaviour = apps.behaves
        await api.reconcile(session, doubted.run_id, "posting", "not_saved")
        await api.resume(session, doubted.run_id)

        gated = await api.run(session, clinic.parent, clinic.params(referral_no="R-3"), approval_mode="each_item")
        await api.approve(session, gated.run_id, "intake")
        await api.wait(session, gated.run_id)
        await api.decline(session, gated.run_id, "posting")
        await api.run(session, clinic.parent, clinic.params(referral_no="R-4"), approval_mode="each_item")

        reviewed = await api.run(session, v1.reviewed_claim(clinic), {"patient": "P-7001"})
        await api.approve(session, reviewed.run_id, "review")
        await api.wait(session, reviewed.run_id)
        await api.revoke(session, clinic.admission_id("posting"))
        await api.export(session, out / "log.jsonl")
        await api.archive(session, clinic.folder / "archive", older_than=0)  # Its event names the folder.
        await api.export(session, out / "after-archive.jsonl")
    shutil.copytree(clinic.folder / "archive", out / "archive", ignore=shutil.ignore_patterns(".*"))
    (out / "checkpoint.jsonl").write_bytes((clinic.folder / "earlier.jsonl").read_bytes().splitlines(True)[-1])
    shutil.copy(clinic.trust, out)
    shutil.copy(clinic.folder / "run/receipt.json", out)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="handfast-", dir="/tmp") as name:  # A plan names its folders.
        folder = Path(name)
        with apps.emr(folder) as emr, apps.billing(folder) as billing, Clinic(folder, emr, billing) as clinic:
            asyncio.run(live(clinic, FOLDER / version("handfast")))
    (names := FIXTURES.with_name(version("handfast"))).mkdir()
    (names / "declared.json").write_text(json.dumps(surface.declared(), indent=1) + "\n")
