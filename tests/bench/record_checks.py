"""How many wrong records each kind of check passes, and how many right ones it stops.

python -m tests.bench.record_checks [--runs 9] [--browser]
"""

import argparse
import asyncio
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from handfast import api
from tests.support import referrals
from tests.support.deployment import Deployment
from tests.support.hospital import SCENARIOS, Hospital

CHECKS = ("Success banner", "REST read of the referrals", "SQL over every table", "Learned from one save")
BANNER, REST, SQL, LEARNED = CHECKS


class Trial(NamedTuple):
    check: str
    scenario: str
    right: bool  # By the database.
    passed: bool


async def measure(folder: Path, runs: int, *, browser: bool = False) -> list[Trial]:
    trials = []
    action = referrals.FORM if browser else referrals.API
    with Hospital(folder, patients=runs) as hospital, Deployment(folder) as deployment:
        processes = {
            REST: referrals.install(deployment, hospital, "rest", reads=referrals.REST, action=action),
            SQL: referrals.install(deployment, hospital, "sql", reads=referrals.EVERY_TABLE, action=action),
        }
        async with deployment.connect() as session:
            processes[LEARNED] = await referrals.learn(deployment, session, action=action)
            for check, process in processes.items():
                for scenario in SCENARIOS:
                    for patient_id in range(1, runs + 1):
                        number, before = f"R-{len(trials)}", hospital.dump()
                        hospital.faults[number] = scenario
                        status = await api.run(session, process, referrals.params(patient_id, number))
                        step = status.steps[0]
                        assert hospital.saves_received[-1]["number"] == number, step.cause
                        right = hospital.holds_just(before, patient_id=patient_id, number=number, reason="knee")
                        trials.append(Trial(check, scenario, right, step.outcome == "VERIFIED"))
                        if check == SQL:  # Handfast records what the acting side saw, and never goes by it.
                            seen = await api.evidence(session, status.run_id, step.name)
                            success = seen.reply == "Saved" if browser else step.action.endswith("HTTP 200.")
                            trials.append(Trial(BANNER, scenario, right, success))
                        if step.outcome == "RECONCILIATION_REQUIRED":
                            await api.reconcile(session, status.run_id, step.name, "handled_outside")
        assert len(hospital.saves_received) == len(hospital.faults) + 1
    return trials


def score(trials: list[Trial], check: str) -> tuple[str, str]:
    """Wrong records passed, and right ones stopped."""
    wrong = [trial.passed for trial in trials if trial.check == check and not trial.right]
    right = [not trial.passed for trial in trials if trial.check == check and trial.right]
    return f"{sum(wrong)} of {len(wrong)}", f"{sum(right)} of {len(right)}"


def table(trials: list[Trial]) -> str:
    rows = [["Runs passed", "Record", *CHECKS], ["---"] * (len(CHECKS) + 2)]
    for scenario, title in SCENARIOS.items():
        own = [trial for trial in trials if trial.scenario == scenario]
        truth = " or ".join(sorted({"right" if trial.right else "wrong" for trial in own}))
        rows.append([title, truth, *(sum(trial.passed for trial in own if trial.check == name) for name in CHECKS)])
    for at, title in enumerate(["**Wrong records passed**", "**Right records stopped**"]):
        rows.append([title, "", *(score(trials, check)[at] for check in CHECKS)])
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=9, help="for each scenario and check")
    parser.add_argument("--browser", action="store_true", help="save through the app's form in Chromium")
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        print(table(asyncio.run(measure(Path(folder), options.runs, browser=options.browser))))
