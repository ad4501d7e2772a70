"""What the tests of archiving share."""

import json

from handfast import api
from handfast.events.audit.export import parse_line
from handfast.events.log.signing import Entry
from tests.support.deployment import Clinic


async def referrals(session, parent, *numbers) -> list[str]:
    """One run after another, each under its number as its key."""
    return [(await api.run(session, parent, Clinic.params(referral_no=n), key=n)).run_id for n in numbers]


def entries_of(*files) -> list[Entry]:
    lines = (parse_line(line) for file in files for line in file.read_bytes().splitlines())
    return [line for line in lines if isinstance(line, Entry) and line.seq]


async def whole_audit(session, folder, trust, **options) -> api.Audit:
    """Of the archive's files and a new export, once they are seen to replay as one log."""
    export = folder.parent / "rest.jsonl"
    await api.export(session, export)
    audit = await api.replay([*sorted(folder.glob("*.jsonl")), export], trust, **options)
    assert (audit.findings, audit.cannot_prove) == ([], ())
    assert audit.closed_at
    return audit


def printed(done):
    return json.loads(done.stdout)
