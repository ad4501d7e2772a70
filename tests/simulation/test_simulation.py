import pytest

from handfast.contracts.outcomes import StepOutcome
from handfast.events import decisions, transitions
from handfast.events.state import Step
from tests.simulation.promises import Broken
from tests.simulation.systems import WatchedExecutor
from tests.simulation.world import play, simulate, simulating

SEEDS = range(2000)


@pytest.mark.parametrize("part", range(4))
def test_every_promise_holds(part):
    endings = simulate(SEEDS[part::4])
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
    }


def test_a_seed_always_plays_the_same():
    def story(seed):
        return [entry.subject.partition("=")[0] for entry in play(seed).log.entries]

    with simulating():
        assert [story(seed) for seed in range(20)] == [story(seed) for seed in range(20)]


def test_a_seed_ends_though_a_process_restarts_at_its_last_moment():
    assert simulate([31368]).total()


class ActsBeforeItClaims(WatchedExecutor):
    async def _prepare(self, *arguments):
        report = await (await super()._prepare(*arguments))(2)

        async def already_sent(seconds):
            return report

        return already_sent


def test_it_finds_an_executor_that_acts_before_its_claim():
    with pytest.raises(Broken, match=r"seed \d+: P1"):
        simulate(SEEDS, ActsBeforeItClaims)


def absorbing(step, checked_outcome=transitions._checked_outcome):
    outcome, reason = checked_outcome(step)
    return StepOutcome.HALTED_BEFORE_EFFECT if step.check.body.unchanged else outcome, reason


@pytest.mark.parametrize(
    ("owner", "name", "bug", "promise"),
    [
        (decisions, "won", lambda step, nonce: step.claim.body.withheld is None, "P1"),
        (decisions, "before_action", lambda run, step, **_: run.stopping, "P4: sent after it was revoked"),
        (Step, "holds_scope", property(lambda step: step.permit is not None and step.ending is None), "P9"),
        (transitions, "_checked_outcome", absorbing, "P5"),
    ],
    ids=["no nonce", "no revocation recheck", "a scope that expires", "an absorbed uncertain save"],
)
def test_it_finds_a_planted_bug(monkeypatch, owner, name, bug, promise):
    monkeypatch.setattr(owner, name, bug)
    with simulating():  # A bug can break other promises too, on earlier seeds.
        assert any(problem.startswith(promise) for seed in SEEDS for problem in play(seed).promises.broken)
