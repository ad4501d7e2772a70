import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pytest

from handfast.contracts.outcomes import StepOutcome
from handfast.contracts.process.conditions import Condition
from handfast.events.audit import survey
from handfast.events.log.announcements import Announcements
from handfast.events.log.restores import RollCall
from handfast.events.run import continuations, decisions, outputs, rules, transitions, waits
from handfast.events.run.state import Run
from handfast.events.run.steps import Step
from handfast.services.executor.attesting import Attester
from handfast.services.runtime.acting import ActingService
from handfast.services.runtime.archives import Archives
from handfast.services.runtime.division import Division
from handfast.services.runtime.follower import Follower
from handfast.services.runtime.node import Node
from handfast.services.runtime.patience import Patience
from handfast.services.sandbox.steps import Transforms
from handfast.services.verifier import service as verifier
from tests.simulation.machines import Weather
from tests.simulation.operations import ROTATED, Defences
from tests.simulation.plans import SHAPES
from tests.simulation.promises import Broken
from tests.simulation.systems import WatchedExecutor
from tests.simulation.world import World, play, simulate, simulating
from tests.support.history import START

SEEDS = range(1200)
MEANT, DISOWNING = ["meant replies"], Weather(meant_reply=0.8, pause=0.01)
ALONE = [Defences(True, False, False), Defences(False, True, False), Defences(False, False, True)]


def test_every_promise_holds_on_the_first_seeds():
    endings = simulate(SEEDS[:80])
    assert endings.keys() >= {"run VERIFIED", "run HALTED", "run RECONCILIATION_REQUIRED", "log.restored"}


@pytest.mark.slow
def test_every_promise_holds():
    endings = simulate(SEEDS)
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
        "doubts",
        "hold",
        "extension",
        "transform VERIFIED",
        "transform RECONCILIATION_REQUIRED",
        "human VERIFIED",
        "human RECONCILIATION_REQUIRED",
        "look_up found",
        "find_or_create found",
        "gated find_or_create found",
        "absent, VERIFIED",
        "step SKIPPED",
        "item SKIPPED",
        "item VERIFIED",
        "outputs",
        "outage, VERIFIED",
        "outage, HALTED_BEFORE_EFFECT",
        "outage after, VERIFIED",
        "outage after, RECONCILIATION_REQUIRED",
        "unreachable, VERIFIED",
        "scope wait, VERIFIED",
        "scope wait, HALTED_BEFORE_EFFECT",
        "busy, VERIFIED",
        "action.busy",
        "action.refused",
        "accepted, VERIFIED",
        "saved after its last read",
        "corrected, VERIFIED",
        *(f"rotated the {role} key" for role in ROTATED),
    }


@pytest.mark.slow
@pytest.mark.parametrize("defences", ALONE, ids=["restore command", "hosts' marks", "journals"])
def test_each_defence_against_a_restore_holds_with_the_other_two_off(defences):
    assert simulate(SEEDS[:60], defences=defences)["log.restored"]


def test_a_seed_always_plays_the_same():
    def story(seed):
        return [entry.subject.partition("=")[0] for entry in play(seed).log.entries]

    with simulating():
        assert [story(seed) for seed in range(20)] == [story(seed) for seed in range(20)]


@pytest.mark.slow
def test_every_promise_holds_where_systems_say_no_and_save_anyway():
    endings = simulate(SEEDS[:150], shapes=MEANT, weather=DISOWNING)
    assert endings.keys() >= {"traced, VERIFIED", "refused, VERIFIED", "sent under a new key"}


@pytest.mark.slow
def test_every_promise_holds_where_junk_is_written_during_a_rotation():
    assert simulate([seed for seed in SEEDS if World(seed).rotated])["log.rejected_entry"]


@pytest.mark.slow
def test_every_promise_holds_where_the_log_is_archived_and_old_entries_come_again():
    endings = simulate(SEEDS[:60], archived=True)
    assert endings.keys() >= {"archives: 1", "archives: 2"}
    assert simulate(SEEDS[:20], archived=True, defences=Defences())["archived after a restore"]


@pytest.mark.slow
def test_other_changes_are_accepted_only_beside_a_right_save():
    assert simulate(SEEDS[:80], shapes=["one save"], weather=Weather(bad_save=0.9))["other changes accepted"]


@pytest.mark.parametrize("weather", [Weather(), None], ids=["calm", "storm"])
def test_every_promise_holds_where_replicas_divide_the_runs(weather):
    assert simulate(SEEDS[:50], divided=True, weather=weather)["run VERIFIED"]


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
    shapes: Sequence[str] = tuple(SHAPES)
    weather: Weather | None = None


def rotating(world):
    return world.rotated


def archiving(world):
    return world.archived


async def nothing_found(*_):
    return None


def patient(world):
    return world.settings.patience and world.weather.outage > 0.1


def budget_of_each_process(patience, run, step):
    began = vars(patience).setdefault("began", {}).setdefault((run.id, step.name), patience._node.now())
    return patience._site.patience(run, step) - (patience._node.now() - began).total_seconds()


def key_of_each_attempt(run, step):
    return f"{run.origin} {step.name} {step.past.refusals} {step.attempt.number}"


def in_reverse(run, output, places=outputs._places):
    found = places(run, output)
    return [(name, step) for (name, _), (_, step) in zip(found, found[::-1], strict=True)]


def dividing(world):
    return world.replicas


def never_silent(division, system, now):
    return dict.fromkeys(division._heard.get(system, {}), now)


TESTED = ["a test of an input", "lookup, then a test of its fact"]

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
        shapes=["one save"],
    ),
    "a late host that goes on": Bug(Announcements, "know_signer_better", lambda *_: False, "P7", rotating),
    "a new key that signs unannounced": Bug(Node, "has_keys_to_announce", False, "P7", rotating),
    "a deadline by the executor's clock": Bug(Step, "report_due", Step.deadline, "clocks: an action"),
    "an expiry by the asker's clock": Bug(
        Run, "question_expires", lambda run, step: step.ask.body.expires_at, "clocks: a question"
    ),
    "no time to store files": Bug(
        Transforms, "_keep_extending", nothing, "clocks: code", lambda world: world.calm, shapes=["contained code"]
    ),
    "code with effects that is run again": Bug(
        transitions,
        "code_outcome",
        lambda step: (StepOutcome.HALTED_BEFORE_EFFECT, step.action.body.reason),
        "P5: a step that was sent",
        shapes=["code with effects"],
    ),
    "work by hand that counts unchecked": Bug(
        transitions,
        "success_of",
        lambda step: StepOutcome.VERIFIED,
        "P2: work was confirmed by no checker",
        shapes=["work by hand"],
    ),
    "a closure that overrides a finding": Bug(
        transitions,
        "is_overtaken",
        lambda *_: False,
        "a run was closed",
        shapes=["one save"],
        weather=Weather(bad_save=0.9),
    ),
    "a trace that is ignored": Bug(
        verifier, "is_unchanged", lambda *_: True, "P1: sent twice", shapes=MEANT, weather=DISOWNING
    ),
    "a refusal that is believed at once": Bug(
        waits, "settles_at", lambda *_: START, "P5: a step that was sent", shapes=MEANT, weather=DISOWNING
    ),
    "any error that counts as a refusal": Bug(
        Step,
        "was_not_taken",
        lambda step, attempt: attempt.status in ("failed", "unanswered"),
        "P5: a step that was sent",
        lambda world: world.weather.bad_save,
    ),
    "a key that changes after busy": Bug(Run, "step_key", key_of_each_attempt, "key", shapes=MEANT, weather=DISOWNING),
    "a key that outlives its refusal": Bug(
        Run, "step_key", lambda run, step: run.origin, "key", shapes=MEANT, weather=DISOWNING
    ),
    "a create that nobody is asked about": Bug(
        Run, "asks", lambda *_: False, "P4: sent with no approval", shapes=["find or create"]
    ),
    "a record that is found without being there": Bug(
        verifier, "find", lambda *_: {}, "P2: a record was found", shapes=["find or create"]
    ),
    "a test that always holds": Bug(Condition, "holds", lambda *_: True, "when: a step ran", shapes=TESTED),
    "a test that never holds": Bug(Condition, "holds", lambda *_: False, "when: a step was skipped", shapes=TESTED),
    "outputs out of order": Bug(outputs, "_places", in_reverse, "outputs", shapes=["list"]),
    "a used input that is corrected": Bug(
        continuations,
        "fixed_inputs",
        lambda run: {},
        "P2: a wrong record",
        lambda world: world.weather.meddling,
        shapes=["handoff"],
    ),
    "other changes that excuse anything": Bug(
        rules, "_check_against_read", lambda *_: None, "P9: a step was confirmed", lambda world: world.weather.bad_save
    ),
    "replicas that do not hear each other": Bug(
        Division, "hear", lambda *_: None, "replicas: two did the same job", dividing, weather=Weather()
    ),
    "a dead replica that keeps its runs": Bug(
        Division, "_others", never_silent, "replicas: a job was left", dividing, weather=Weather(crash=0.04)
    ),
    "beats that are believed for ever": Bug(
        Division, "_stuck_at", lambda *_: math.inf, "P6", dividing, weather=Weather()
    ),
    "a catalogue that hosts do not read": Bug(
        Archives, "run", nothing_found, "archive: an archived run was started again", archiving, shapes=["one save"]
    ),
    "an archive that takes a run in doubt": Bug(
        survey, "why_unfinished", lambda run: None if run.ended else "open", "archive: it took a run", archiving
    ),
    "no patience": Bug(Patience, "applies", lambda *_: False, "patience: a step gave up", patient),
    "a budget that a restart renews": Bug(
        Patience,
        "_left_before_save",
        budget_of_each_process,
        "patience: a",
        lambda world: patient(world) and world.weather.crash > 0.02,
        shapes=MEANT,
    ),
    "a read back that waits for ever": Bug(
        Patience, "_left_to_check", lambda *_: 5, "patience: a step still waited", patient, shapes=MEANT
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", BUGS)
def test_it_finds_the_fault_when_a_fix_is_taken_out(monkeypatch, name):
    bug = BUGS[name]
    monkeypatch.setattr(bug.owner, bug.name, bug.value)
    options = {"defences": bug.defences, "shapes": bug.shapes, "weather": bug.weather}
    with simulating():  # A bug can break other promises too, on earlier seeds.
        seeds = (seed for seed in range(50_000) if bug.needs(World(seed, **options)))
        broken = ((seed, problem) for seed in seeds for problem in play(seed, **options).broken)
        print(next(found for found in broken if found[1].startswith(bug.promise)))
