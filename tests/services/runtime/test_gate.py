"""The gate on virtual time, before steps that try again at once whenever they fail."""

import asyncio
from collections import Counter
from itertools import pairwise

import pytest

from handfast.contracts.refusal import Refusal, Transient
from handfast.services.runtime.gate import Gate
from tests.simulation.machines import run_virtually

SLOTS = 16


def now():
    return asyncio.get_running_loop().time()


class System:
    def __init__(self, *, down_for=0.0, answers_in=0.01, fails_in=0.01, retry_after=0):
        self.gate, self.began = Gate(SLOTS), now()
        self.down_for, self.answers_in, self.fails_in, self.retry_after = down_for, answers_in, fails_in, retry_after
        self.requests = []

    @property
    def clock(self):
        return now() - self.began

    async def step(self, *, patience=900, poisoned=False):
        """When it got its answer, or None if its patience ran out."""
        ends = now() + patience

        async def waiting(failure):
            return ends - now()

        while now() < ends:
            try:
                async with self.gate.trying(waiting):
                    self.requests.append(self.clock)
                    if poisoned or self.clock < self.down_for:
                        await asyncio.sleep(self.fails_in)
                        raise Transient("read.failed", "Down.", "Wait.", self.retry_after)
                    await asyncio.sleep(self.answers_in)
                    return self.clock
            except Transient:
                await asyncio.sleep(0.01)
        return None

    def steps(self, count, **options):
        return [asyncio.create_task(self.step(**options)) for _ in range(count)]


def virtually(scenario):
    results = []

    async def main():
        results.append(await scenario())

    run_virtually(main(), 1)
    return results[0]


@pytest.mark.parametrize("fails_in", [0.001, 0.5, 10], ids=["refuses", "answers 503", "hangs"])
def test_a_thousand_waiters_make_under_five_requests_a_second_and_all_go_on_afterwards(fails_in):
    async def scenario():
        system = System(down_for=120, fails_in=fails_in)
        steps = system.steps(500)
        for _ in range(500):  # Others arrive all through the outage.
            await asyncio.sleep(0.2)
            steps += system.steps(1)
        return system.requests, await asyncio.gather(*steps)

    requests, answered = virtually(scenario)
    # The first were on their way before three had failed, and so before anyone could know.
    in_the_outage = [moment for moment in requests[SLOTS + 2 :] if moment < 120]
    assert max(Counter(map(int, in_the_outage)).values()) < 5
    assert max(later - earlier for earlier, later in pairwise(in_the_outage)) < fails_in + 3
    assert max(answered) < 120 + fails_in + 5


def test_waiters_whose_patience_ends_make_no_last_rush():
    async def scenario():
        system = System(down_for=1000)
        return system.requests, await asyncio.gather(*system.steps(1000, patience=30)), system.clock

    requests, answered, ended = virtually(scenario)
    assert set(answered) == {None} and ended < 31
    assert max(Counter(map(int, requests[SLOTS + 2 :])).values()) < 5


@pytest.mark.parametrize("answers_in", [0.01, 2])
def test_one_record_that_always_fails_does_not_hold_up_the_others(answers_in):
    async def scenario():
        system = System(answers_in=answers_in)
        poisoned = system.steps(1, patience=200, poisoned=True)
        await asyncio.sleep(10)  # Alone, it has closed the gate.
        answered = await asyncio.gather(*system.steps(320))
        await asyncio.gather(*poisoned)
        return answered

    assert max(virtually(scenario)) < 10 + 320 / SLOTS * answers_in * 1.25 + 6


def test_nothing_is_asked_until_retry_after_has_passed():
    async def scenario():
        system = System(down_for=1, retry_after=30)
        first = system.steps(1)
        await asyncio.sleep(1)
        return system.requests, await asyncio.gather(*first, *system.steps(100))

    requests, answered = virtually(scenario)
    assert requests[0] == 0 and requests[1] >= 30 and max(answered) < 31


def test_cancelled_waiters_take_no_turn_and_keep_no_slot():
    async def scenario():
        system = System(down_for=20, fails_in=3)
        steps = system.steps(1000)
        await asyncio.sleep(10)
        for step in steps[:-SLOTS]:
            step.cancel()
        await asyncio.gather(*steps[-SLOTS:])
        recovered, system.answers_in = system.clock, 1
        return recovered, max(await asyncio.gather(*system.steps(SLOTS))) - recovered

    recovered, round_of_all_slots = virtually(scenario)
    assert recovered < 26 and round_of_all_slots == pytest.approx(1, abs=0.1)


def test_a_final_refusal_shows_that_the_system_answers_and_a_step_with_no_patience_never_waits():
    async def scenario():
        system = System(down_for=5)
        await system.step(patience=5)
        async with system.gate.passage(None):
            passed = system.clock
        with pytest.raises(Refusal, match="Forbidden"):
            async with system.gate.trying(lambda failure: asyncio.sleep(0, 60)):
                raise Refusal("read.failed", "Forbidden.", "Ask.")
        refused = system.clock
        return passed, await system.step() - refused

    passed, delay = virtually(scenario)
    assert passed < 5.1 and delay < 0.1
