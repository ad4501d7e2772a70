"""Every release must open and replay the logs of every earlier one."""

from importlib.metadata import version

import pytest

from handfast import api
from tests.release.stored_log import FOLDER


@pytest.mark.parametrize("release", sorted({version("handfast"), *(path.name for path in FOLDER.iterdir())}))
async def test_a_stored_log_replays(release):
    folder = FOLDER / release
    audit = await api.replay(
        folder / "log.jsonl",
        folder / "trust.json",
        checkpoint=folder / "checkpoint.jsonl",
        receipts=[folder / "receipt.json"],
        disclosures=[folder / "disclosure.json"],
    )
    assert audit.findings == []
    assert audit.receipts == {"VERIFIED": 3, "RECONCILIATION_REQUIRED": 1, "HALTED": 1}
    assert (audit.open_runs, audit.unresolved_runs) == (1, 0)
    assert '"P-7001"' in audit.disclosed[0]
    assert api.verify(folder / "receipt.json", folder / "trust.json").predicate.outcome == "VERIFIED"


@pytest.mark.parametrize("release", sorted(path.parent.name for path in FOLDER.glob("*/archive")))
async def test_a_stored_archive_replays_with_the_export_after_it(release):
    folder = FOLDER / release
    [archived] = folder.glob("archive/*.jsonl")
    audit = await api.replay([archived, folder / "after-archive.jsonl"], folder / "trust.json")
    assert (audit.findings, audit.receipts) == ([], {"VERIFIED": 3, "RECONCILIATION_REQUIRED": 1, "HALTED": 1})
