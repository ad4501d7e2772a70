"""`demo --console`: a coordinator's morning, with the day's file under way."""

import asyncio
import csv
from collections.abc import Callable
from pathlib import Path

import yaml

from handfast import api
from handfast.demo import apps, story, workspace
from handfast.services.runtime.worker import background

_REASONS = ("knee pain", "cardiology follow-up", "sleep study", "physiotherapy", "dermatology", "hearing test")
_AMOUNTS = ("125.10", "240.00", "410.75", "80.00", "95.50", "60.00")
_PATIENTS = 40
_IN_THE_MORNING = 20
_KEY_COLUMN = "Referral No"
# By their place in the morning's file.
_LIED_ABOUT, _SAVED_LATE, _UNKNOWN_PATIENTS, _MISTYPED = 10, 11, (12, 13), 19
_PROCESS = {
    "schema_version": "handfast.process-contract/v1",
    "name": workspace.PROCESS,
    "children": [{"name": step, "bundle": step, "envelope": f"admissions/{step}.json"} for step in workspace.STEPS],
    "handoffs": ["intake.patient_id=posting.patient_id"],
    "outputs": ["intake.referral_id"],
    "title": "Referral {referral_no} for {reason}",
    "step_labels": {"intake": "Save the referral", "posting": "Post the charge"},
    "labels": {
        "mrn": "Record number",
        "referral_no": "Referral number",
        "reason": "Reason",
        "amount": "Amount",
        "patient_id": "Patient",
        "referral_id": "Referral in the EMR",
    },
}


async def open_console(folder: Path, say: story.Say, on_link: Callable[[str], object]) -> None:
    story.make_empty(folder)
    with apps.emr(folder) as emr, apps.billing(folder) as billing:
        for number in range(_PATIENTS):
            mrn, patient_id = _referral(number)["mrn"], f"P-{7200 + number}"
            emr.sql("insert into patients values (?, ?)", patient_id, mrn)
            billing.sql("insert into accounts (patient_id) values (?)", patient_id)
        config = workspace.lay_out(folder, emr, billing, workspace.RECOMMENDED)
        with config.open("a") as file:
            file.write(f"offers:\n  Referrals: {{parent: {workspace.PROCESS}, key_column: {_KEY_COLUMN}}}\n")
        morning = _morning_rows()
        _write_worklist(folder / "morning.csv", morning)
        _write_worklist(folder / "referrals.csv", [_referral(number) for number in range(_IN_THE_MORNING, _PATIENTS)])
        say("Qualifying two steps, and running a morning's referrals through an EMR and a billing app.")
        async with api.connect(config) as session:
            for step in workspace.STEPS:
                await story.admit(session, folder, step)
            (spec := folder / "referral.yaml").write_text(yaml.safe_dump(_PROCESS, sort_keys=False))
            parent = api.process_from_spec(spec, folder / workspace.PROCESS).path.parent
            await _run_the_first(session, parent, morning, emr, billing)
            batch = await api.submit_batch(
                session,
                parent,
                folder / "morning.csv",
                reading=api.Reading(key_column=_KEY_COLUMN),
                approval_mode="each_item",
                skip_bad_rows=True,
            )

        def ready(address: str, link: str | None) -> None:
            link = f"{link}&then=/batches/{batch}" if link else address
            say(
                f"ready: sign in at {link}",
                f"That link works once. Later, sign in at {address} with {folder / '.handfast/keys/person.pem'}",
                f"Look at the records in the EMR at {emr.url} and in billing at {billing.url}",
                f"For more work, give {folder / 'referrals.csv'} under Batches.",
                "Ctrl-C stops everything.",
            )
            on_link(link)

        async with api.connect(config) as session:
            serving = asyncio.Event()
            async with background(api.serve(session, on_ready=serving.set)):
                await serving.wait()
                await api.console(session, port=0, on_ready=ready)


async def _run_the_first(
    session: api.Session, parent: Path, rows: list[dict[str, str]], emr: apps.App, billing: apps.App
) -> None:
    """One by one where an app is to misbehave. The file's rows have the same keys, and so join these runs."""

    async def run(place: int) -> None:
        await api.run(session, parent, rows[place], key=rows[place]["referral_no"])

    await asyncio.gather(*map(run, [*range(_LIED_ABOUT), *_UNKNOWN_PATIENTS]))
    emr.behaviour = apps.lies
    await run(_LIED_ABOUT)
    late: list[Callable[[], None]] = []

    def saves_late(commit: Callable[[], None]) -> apps.Reply:
        late.append(commit)
        return 504, "Gateway timeout"

    emr.behaviour, billing.behaviour = apps.behaves, saves_late
    await run(_SAVED_LATE)
    late.pop()()
    billing.behaviour = apps.behaves


def _morning_rows() -> list[dict[str, str]]:
    rows = [_referral(number) for number in range(_IN_THE_MORNING)]
    for place in _UNKNOWN_PATIENTS:
        rows[place]["mrn"] = rows[place]["mrn"].replace("002", "020")
    rows[_MISTYPED]["amount"] = "24O.00"
    return rows


def _referral(number: int) -> dict[str, str]:
    return {
        "mrn": f"{200 + number:05}",
        "referral_no": f"R-{3001 + number}",
        "reason": _REASONS[number % len(_REASONS)],
        "amount": _AMOUNTS[number % len(_AMOUNTS)],
    }


def _write_worklist(path: Path, rows: list[dict[str, str]]) -> None:
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["MRN", _KEY_COLUMN, "Reason", "Amount"])
        writer.writerows(row.values() for row in rows)
