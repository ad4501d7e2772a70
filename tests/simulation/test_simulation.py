from collections.abc import Callable
from dataclasses import dataclass

import pytest

from handfast.contracts.outcomes import StepOutcome
from handfast.events.log.announcements import Announcements
from handfast.events.log.restores import RollCall
from handfast.events.run import decisions, transitions
from handfast.events.run.state import Run
from handfast.events.run.steps import Step
from handfast.services.executor.attesting import Attester
from handfast.services.runtime.acting import ActingService
from handfast.services.runtime.follower import Follower
from handfast.services.runtime.node import Node
from handfast.services.sandbox.steps import Transforms
from tests.simulation.operations import ROTATED, Defences
from tests.simulation.promises import Broken
from tests.simulation.systems import WatchedExecutor
from tests.simulation.world import World, play, simulate, simulating

SEEDS = range(1200)
ALONE = [Defences(True, False, False), Defences(False, True, False), Defences(False, False, True)]


@pytest.mark.parametrize("part", range(2))
def test_every_promise_holds(part):
    endings = simulate(SEEDS[part::2])
    # A storm that never reached these would prove little.
    assert endings.keys() >= {
        "run VERIFIED",
        "run HALTED",
        "run RECONCILIATION_REQUIRED",
        "continuation VERIFIED",
        "executor lost, VERIFIED",
        "executor lost, RECONCILIATION_REQUIRED",
        "admission.revoked",
        "admission.expired",
        "approval.declined",
        "approval.expired",
        "run.cancelled",
        "scope.unreconciled",
        "saved",
        "not_saved",
        "handled_outside",
        "log.restored",
        "log.restored_unsent",
        "log.rejected_entry",
        "doubts",
        "hold",
        "extension",
        "transform VERIFIED",
        "transform RECONCILIATION_REQUIRED",
        "human VERIFIED",
        "human RECONCILIATION_REQUIRED",
        *(f"rotated the {role} key" for role in ROTATED),
    }


@pytest.mark.parametrize("defences", ALONE, ids=["restore command", "hosts' marks", "journals"])
def test_each_defence_against_a_restore_holds_with_the_other_two_off(defences):
    assert simulate(SEEDS[:60], defences=defences)["log.restored"]


def test_a_seed_always_plays_the_same():
    def story(seed):
        return [entry.subject.partition("=")[0] for entry in play(seed).log.entries]

    with simulating():
        assert [story(seed) for seed in range(20)] == [story(seed) for seed in range(20)]


@pytest.mark.parametrize("seed", [20041, 38061, 46187, 54299, 97947])
def test_a_seed_that_once_failed_holds(seed):
    assert simulate([seed]).total()


class ActsBeforeItClaims(WatchedExecutor):
    async def _prepare(self, *arguments):
        report = await (await super()._prepare(*arguments))(2)

        async def already_sent(seconds):
            return report

        return already_sent


def test_it_finds_an_executor_that_acts_before_its_claim():
    with pytest.raises(Broken, match=r"seed \d+: P"):
        simulate(SEEDS, executor=ActsBeforeItClaims)
    with simulating():
        broken = (problem for seed in SEEDS for problem in play(seed, executor=ActsBeforeItClaims).broken)
        assert any(problem.startswith("P1") for problem in broken)


def absorbing(step, attempt, checked_outcome=transitions.checked_outcome):
    outcome, reason = checked_outcome(step, attempt)
    return StepOutcome.HALTED_BEFORE_EFFECT if step.check.body.unchanged else outcome, reason


async def nothing(*_):
    return False


@dataclass
class Bug:
    """A fix that is taken out, and the promise that must then be seen to break."""

    owner: object
    name: str
    value: object
    promise: str
    needs: Callable[[World], object] = lambda world: True  # Other seeds are not played.
    defences: Defences | None = None


def rotating(world):
    return world.rotated


BUGS = {
    "no nonce": Bug(decisions, "won", lambda step, nonce: step.claim.body.withheld is None, "P1"),
    "no revocation recheck": Bug(
        decisions, "before_action", lambda run, step, **_: run.stopping, "P4: sent after it was revoked"
    ),
    "a scope that expires": Bug(
        Step, "holds_scope", property(lambda step: step.permit is not None and step.ending is None), "P9"
    ),
    "an absorbed uncertain save": Bug(transitions, "checked_outcome", absorbing, "P5"),
    "a restore that nobody signs first": Bug(
        Follower, "rewound", False, "P1: a save that a restore lost", defences=Defences(False, True, False)
    ),
    "a journal that is not asked before a claim": Bug(
        ActingService, "_would_repeat", nothing, "P1: a save that a restore lost", defences=Defences()
    ),
    "lost claims that are not reported": Bug(
        Attester, "_report", nothing, "P5: a step that the lost stretch sent", defences=Defences()
    ),
    "a new journal that clears a doubt": Bug(
        RollCall, "missing", lambda *_: [], "P5: a step that the lost stretch sent", defences=ALONE[0]
    ),
    "a doubt with no permit that holds no scope": Bug(
        Step,
        "holds_scope",
        property(lambda step: step.planned.is_capability and step.permit and (step.ending is None or step.unresolved)),
        "P9: a step in doubt held no scope",
        defences=ALONE[0],
    ),
    "a late host that goes on": Bug(Announcements, "know_signer_better", lambda *_: False, "P7", rotating),
    "a new key that signs unannounced": Bug(Node, "has_keys_to_announce", False, "P7", rotating),
    "a deadline by the executor's clock": Bug(Step, "report_due", Step.deadline, "clocks: an action"),
    "an expiry by the asker's clock": Bug(
        Run, "question_expires", lambda run, step: step.ask.body.expires_at, "clocks: a question"
    ),
    "no time to store files": Bug(Transforms, "_keep_extending", nothing, "clocks: code", lambda world: world.calm),
    "code with effects that is run again": Bug(
        transitions,
        "code_outcome",
        lambda step: (StepOutcome.HALTED_BEFORE_EFFECT, step.action.body.reason),
        "P5: a step that was sent",
    ),
    "work by hand that counts unchecked": Bug(
        transitions, "success_of", lambda step: StepOutcome.VERIFIED, "P2: work was confirmed by no checker"
    ),
    "a closure that overrides a finding": Bug(transitions, "is_overtaken", lambda *_: False, "a run was closed"),
}


@pytest.mark.parametrize("name", BUGS)
def test_it_finds_the_fault_when_a_fix_is_taken_out(monkeypatch, name):
    bug = BUGS[name]
    monkeypatch.setattr(bug.owner, bug.name, bug.value)
    with simulating():  # A bug can break other promises too, on earlier seeds.
        seeds = (seed for seed in range(50_000) if bug.needs(World(seed, defences=bug.defences)))
        broken = ((seed, problem) for seed in seeds for problem in play(seed, defences=bug.defences).broken)
        print(next(found for found in broken if found[1].startswith(bug.promise)))
