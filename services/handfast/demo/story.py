"""The demo itself. Every line that it prints about a run is read from the log or from an app's database."""

import asyncio
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from handfast import api
from handfast.contracts.outcomes import IN_WORDS, Outcome, StepOutcome
from handfast.demo import apps, workspace
from handfast.services.site.config import Config
from handfast.services.site.files import explained

Say = Callable[..., None]


def new_folder() -> Path:
    names = itertools.chain(["handfast-demo"], (f"handfast-demo-{number}" for number in itertools.count(2)))
    return next(Path(name) for name in names if not Path(name).exists())


def make_empty(folder: Path) -> None:
    with explained(folder, "write"):
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise api.Refusal("demo.not_empty", f"{folder} is not empty.", "Name a new folder with --out.")


async def admit(session: api.Session, folder: Path, step: str) -> api.Qualification:
    result = await workspace.qualify(session, folder, step)
    if result.admission_id is None:
        raise api.Refusal("demo.not_admitted", f"{step}: {result.trials[-1].failure}", "Run the demo again.")
    return result


async def tell(folder: Path, say: Say) -> bool:
    """Returns whether everything ended as it should."""
    make_empty(folder)
    with apps.emr(folder) as emr, apps.billing(folder) as billing:
        say(f"Started an EMR at {emr.url} and a billing app at {billing.url}.")
        async with api.connect(workspace.lay_out(folder, emr, billing, workspace.RECOMMENDED)) as session:
            held = await _Story(folder, session, emr, billing, say).tell()
    say(
        "",
        "To approve saves and settle stops in a browser: handfast demo --console",
        f"The bundles, config, receipts and log are in {folder}. Edit them, and run your own:",
        f"  cd {folder}",
        "  handfast demo --apps &",
        "  handfast run referral --param mrn=00123 --param referral_no=R-2001 --param reason=knee --param amount=80.00",
    )
    return held


async def keep_apps_running(folder: Path, say: Say) -> None:
    systems = Config.load(folder / "deploy.yaml").access("act")
    try:
        emr_port, billing_port = (urlsplit(systems[name].url or "").port or 0 for name in ("emr", "billing"))
        emr, billing = apps.emr(folder, emr_port), apps.billing(folder, billing_port)
    except (KeyError, OSError):
        cause = "The ports that deploy.yaml gives for `emr` and `billing` are missing, or in use."
        raise api.Refusal("demo.no_ports", cause, "Run this once, in a folder that `handfast demo` made.") from None
    with emr, billing:
        say(f"ready: the EMR is at {emr.url} and the billing app at {billing.url}. Ctrl-C stops them.")
        await asyncio.Event().wait()


@dataclass
class _Story:
    folder: Path
    session: api.Session
    emr: apps.App
    billing: apps.App
    say: Say

    async def tell(self) -> bool:
        self.say("Qualifying each step against its app, on a real NATS server, with the four services:")
        admissions = {step: await self._qualify(step) for step in workspace.STEPS}
        workspace.write_process(self.folder)

        held = [await self._run(1, "A healthy run", Outcome.VERIFIED, (1, 1))]
        self.emr.behaviour = apps.lies
        title = 'The EMR says "Saved" and stores nothing'
        held.append(await self._run(2, title, Outcome.RECONCILIATION_REQUIRED, (0, 0)))
        self.emr.behaviour, self.billing.behaviour = apps.behaves, apps.loses_its_reply
        held.append(await self._run(3, "Billing stores the charge, and its reply is lost", Outcome.VERIFIED, (1, 1)))
        self.billing.behaviour = apps.behaves
        await api.revoke(self.session, admissions["posting"])
        held.append(await self._run(4, "The admission of posting is revoked", Outcome.HALTED, (1, 0)))

        self.say("", "Qualifying posting again, and a step that finds or creates a patient's account:")
        for step in ("posting", "opening"):
            await self._qualify(step)
        workspace.write_process(self.folder)
        held.append(await self._visit(5, "The account is there already, and the visit is not billable"))
        return await self._audit() and all(held)

    async def _qualify(self, step: str) -> str:
        result = await admit(self.session, self.folder, step)
        self.say(f"  {step}: {len(result.trials)} trials passed; admission {result.admission_id}")
        return str(result.admission_id)

    async def _run(self, number: int, title: str, expected: Outcome, records: tuple[int, int]) -> bool:
        self.say("", f"{number}. {title}")
        referral_no, sent_before = f"R-100{number}", len(self.billing.saves_received)
        params = {
            "mrn": apps.PATIENTS[number - 1][0],
            "referral_no": referral_no,
            "reason": "knee",
            "amount": "125.10",
        }
        await self._run_aloud(number, self.folder / workspace.PROCESS, params)
        stored = len(self.emr.records(number=referral_no)), len(self.billing.records(reference=referral_no))
        sent = len(self.billing.saves_received) - sent_before
        self.say(f"   In the databases: referrals {stored[0]}, charges {stored[1]}. Requests sent to billing: {sent}.")
        return (self._signed_outcome(number), stored, sent) == (expected, records, records[1])

    async def _visit(self, number: int, title: str) -> bool:
        self.say("", f"{number}. {title}")
        parent, patient_id, referral_no = self.folder / workspace.VISIT, apps.PATIENTS[0][1], f"R-100{number}"
        api.process_from_spec(parent.with_suffix(".yaml"), parent)
        params = {"patient_id": patient_id, "referral_no": referral_no, "amount": "0.00", "billable": "false"}
        opening, posting = (await self._run_aloud(number, parent, params)).steps
        accounts = self.billing.sql("select id from accounts where patient_id = ?", patient_id)
        stored = len(accounts), len(self.billing.records(reference=referral_no))
        self.say(f"   In the database: accounts of this patient {stored[0]}, charges {stored[1]}.")
        ended = self._signed_outcome(number), opening.result, posting.outcome
        return (ended, stored) == ((Outcome.VERIFIED, "found", StepOutcome.SKIPPED), (1, 0))

    async def _run_aloud(self, number: int, parent: Path, params: dict[str, str]) -> api.RunStatus:
        status = await api.run(self.session, parent, params, run_dir=self.folder / f"runs/{number}")
        for step in status.steps:
            await self._narrate(status.run_id, step)
        return status

    def _signed_outcome(self, number: int) -> Outcome:
        path = self.folder / f"runs/{number}/receipt.json"
        outcome = api.verify(path, self.folder / ".handfast/trust.json").predicate.outcome
        self.say(f"   Signed receipt: {IN_WORDS[outcome]} ({outcome}), in {path}")
        return outcome

    async def _narrate(self, run_id: str, step: api.StepStatus) -> None:
        lines = []
        if step.action:
            inputs = (await api.evidence(self.session, run_id, step.name)).inputs
            lines += [
                f"Takes {i.name} {i.value}, as the read of {i.confirmed_by} confirmed it."
                for i in inputs
                if i.confirmed_by
            ]
            lines.append(f"The executor sends the save. {step.action}")
            lines.append(f"The verifier reads the record back. {step.cause or 'It is there once, and right.'}")
        elif step.result == "found":
            lines.append("The verifier's read finds the record, so nothing is sent.")
        elif step.outcome == StepOutcome.SKIPPED:
            lines.append("Its condition, under `when`, does not hold.")
        elif step.cause:
            lines.append(step.cause)
        lines.append(f"{IN_WORDS[step.outcome or 'NOT_STARTED']}.")
        self.say(*(f"   {step.name if index == 0 else '':9}{line}" for index, line in enumerate(lines)))

    async def _audit(self) -> bool:
        log = self.folder / "log.jsonl"
        await api.export(self.session, log)
        audit = await api.replay(log, self.folder / ".handfast/trust.json")
        self.say("", "Replaying the exported log as an auditor would, with public keys only:", *audit.findings)
        verdict = "It verifies" if audit.holds else "It does not verify"
        self.say(f"  {verdict}: {audit.entries} signed events, and {audit.receipts.total()} receipts derived again.")
        return audit.holds
