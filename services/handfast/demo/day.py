"""`demo --console`: a coordinator's morning, with real runs waiting in the inbox."""

import asyncio
import csv
from collections.abc import Callable
from pathlib import Path

from handfast import api
from handfast.contracts.policy import ApprovalMode
from handfast.demo import apps, story, workspace
from handfast.services.runtime.worker import background

_REASONS = ("knee pain", "cardiology follow-up", "sleep study", "physiotherapy", "dermatology", "hearing test")
_AMOUNTS = ("125.10", "240.00", "410.75", "80.00", "95.50", "60.00")
_PATIENTS = 40
_USED_BY_THE_MORNING = 20


async def open_console(folder: Path, say: story.Say, on_link: Callable[[str], object]) -> None:
    story.make_empty(folder)
    with apps.emr(folder) as emr, apps.billing(folder) as billing:
        for number in range(_PATIENTS):
            mrn, patient_id = _referral(number)["mrn"], f"P-{7200 + number}"
            emr.sql("insert into patients values (?, ?)", patient_id, mrn)
            billing.sql("insert into accounts (patient_id) values (?)", patient_id)
        config = workspace.lay_out(folder, emr, billing, workspace.PATIENCE_S)
        _write_worklist(folder / "referrals.csv")
        say("Qualifying two steps, and running a morning's referrals through an EMR and a billing app.")
        async with api.connect(config) as session:
            for step in workspace.STEPS:
                await story.admit(session, folder, step)
            await _morning(session, workspace.write_process(folder), emr, billing)

        def ready(address: str, link: str | None) -> None:
            say(
                f"ready: sign in at {link}",
                f"That link works once. Later, sign in at {address} with {folder / '.handfast/keys/person.pem'}",
                f"Look at the records in the EMR at {emr.url} and in billing at {billing.url}",
                f"For more work, in {folder}:",
                "  handfast run referral --worklist referrals.csv --approval-mode each_item --wait",
                "Ctrl-C stops everything.",
            )
            on_link(link or address)

        async with api.connect(config) as session:
            serving = asyncio.Event()
            async with background(api.serve(session, on_ready=serving.set)):
                await serving.wait()
                await api.console(session, port=0, on_ready=ready)


async def _morning(session: api.Session, parent: Path, emr: apps.App, billing: apps.App) -> None:
    numbers = iter(range(_USED_BY_THE_MORNING))

    async def run(*, asks: bool = False, **changes: str) -> api.RunStatus:
        params = _referral(next(numbers)) | changes
        mode: ApprovalMode = "each_item" if asks else "not_gated"
        return await api.run(session, parent, params, key=params["referral_no"], approval_mode=mode)

    await asyncio.gather(*(run() for _ in range(8)))
    emr.behaviour = apps.lies
    await run()
    late: list[Callable[[], None]] = []

    def saves_late(commit: Callable[[], None]) -> apps.Reply:
        late.append(commit)
        return 504, "Gateway timeout"

    emr.behaviour, billing.behaviour = apps.behaves, saves_late
    await run()
    late.pop()()
    billing.behaviour = apps.behaves
    await run(mrn="00991")
    halfway = await run(asks=True)
    await api.approve(session, halfway.run_id, "intake")
    await api.wait(session, halfway.run_id)
    for _ in range(2):
        await run(asks=True)


def _referral(number: int) -> dict[str, str]:
    return {
        "mrn": f"{200 + number:05}",
        "referral_no": f"R-{3001 + number}",
        "reason": _REASONS[number % len(_REASONS)],
        "amount": _AMOUNTS[number % len(_AMOUNTS)],
    }


def _write_worklist(path: Path) -> None:
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["MRN", "Referral No", "Reason", "Amount"])
        writer.writerows(_referral(number).values() for number in range(_USED_BY_THE_MORNING, _PATIENTS))
