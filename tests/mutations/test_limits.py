"""The limits on lists, waits and settings, at the values that the manual states and just past them."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from handfast import api
from handfast.contracts.capability.definition import Capability
from handfast.contracts.documents import parse_yaml, validate
from handfast.contracts.process.inputs import checked_inputs
from handfast.contracts.process.own import HandfastProcess
from handfast.contracts.qualification.cases import Case
from handfast.contracts.trust import Role
from handfast.services.connectors.failures import ProtocolError
from handfast.services.executor.sender import MAX_DETAIL_CHARACTERS
from handfast.services.runtime.open_runs import OpenRunLimit
from handfast.services.runtime.patience import Patience
from handfast.services.site.config import Settings
from handfast.services.site.kinds import KINDS
from tests.events.run.test_steps import LIST, saves
from tests.services.connectors.test_wire import line, reply
from tests.support.history import History, pause, steps_plan
from tests.support.mutations import capped
from tests.support.people import refused
from tests.support.shop import CAPABILITIES

PAGE = (Path(__file__).parents[2] / "docs/reference/limits.md").read_text()
WEEK_S = 7 * 86_400


def items(count, mrn="1"):
    checked_inputs(steps_plan(**LIST), {"rows": [{"mrn": mrn}] * count, "urgent": True, "patient_id": "1"})


def list_of(size):
    items(1, "x" * (size - len('[{"mrn":""}]')))


def outputs(count):
    names = [f"intake.fact{number}" for number in range(count)]
    validate(HandfastProcess, json.loads(steps_plan().parent.to_bytes()) | {"outputs": names}, "It")


def appears_within(seconds):
    head = "\n        schema_version: handfast.capability/v2\n        name: invoice\n        system: shop"
    text = head + CAPABILITIES["invoice"].replace("appears_within: 60", f"appears_within: {seconds}")
    parse_yaml(Capability, text.encode(), "It", KINDS)


def chores(count):
    validate(Case, {"name": "new", "expect": "verified", "setup": [{"kind": "bundle", "path": "a"}] * count}, "It")


def setting(*place):
    def give(value):
        for name in reversed(place):
            value = {name: value} | ({"dir": "archive"} if name in ("older_than_days", "every_hours") else {})
        validate(Settings, {"systems": {}} | value, "It")

    return give


LIMITS = {  # How to reach it, its value, how the refusal names it, and how the page does, if it is on that one.
    "items": (items, 1000, "limit is 1,000", "1,000 items"),
    "lists": (list_of, 512 << 10, "512 KiB", "512 KiB"),
    "outputs": (outputs, 100, "at most 100", "100 outputs"),
    "appears_within": (appears_within, WEEK_S, "604800", "`appears_within` | 7 days"),
    "patience": (setting("patience"), WEEK_S, "604800", "`patience`, `appears_within` | 7 days"),
    "a system's patience": (setting("systems", "shop", "patience"), WEEK_S, "604800", ""),
    "set-up": (chores, 100, "at most 100", "100 actions each"),
    "an archive's age": (setting("archive", "older_than_days"), 36_500, "36500", ""),
    "an archive's hours": (setting("archive", "every_hours"), 24 * 366, "8784", ""),
    "a body": (setting("gateway", "max_body_bytes"), 1 << 20, "1048576", ""),
    "a body with files": (setting("gateway", "max_body_bytes_with_files"), 256 << 20, "268435456", ""),
}


@pytest.mark.parametrize(("give", "limit", "named", "stated"), LIMITS.values(), ids=LIMITS)
def test_a_limit_is_reached_and_not_passed(give, limit, named, stated):
    assert stated in PAGE
    with capped():
        give(limit)
        with pytest.raises(api.Refusal, match=named):
            give(limit + 1)


def test_a_step_has_200_attempts():
    assert "200 for a step" in PAGE
    log = History(version=2)
    log.request(saves())
    with capped():
        for number in range(1, 201):
            assert log.broken_rules == [] and log.run.steps["intake"].attempt.number == number
            log.save("intake", "busy", "refuted", unchanged=True, pause=pause())
    assert log.broken_rules == ["rule.attempt"]


def test_a_run_has_10_000_attempts():
    assert "and 10,000 in a run" in PAGE
    log = History(version=2)
    step = log.request(saves()).steps["intake"]
    log.start("intake")
    log.act("intake", "busy")
    patient = Patience(SimpleNamespace(now=lambda: log.now), Role.VERIFIER, SimpleNamespace(patience=lambda *_: 60))
    for made in (9_999, 10_000):
        run = SimpleNamespace(steps={"all": SimpleNamespace(attempts=range(made))})
        assert bool(patient.before_next_attempt(run, step, step.attempt, pause().reason)) == (made < 10_000)


def test_the_pages_other_numbers_are_the_codes():
    assert f"Cut to {MAX_DETAIL_CHARACTERS:,} characters" in PAGE
    assert f"over {OpenRunLimit().most_listed:,} runs" in PAGE
    assert "under 880 KB" in PAGE and OpenRunLimit(880_000).limit == OpenRunLimit().limit > OpenRunLimit(875_000).limit
    assert "23 runs for each KB" in PAGE and round(OpenRunLimit(500_000).limit / 500) == 23


@pytest.mark.parametrize(
    ("count", "was_full", "before", "at"),
    [
        (16_000, False, None, "log.many_open"),
        (20_000, False, "log.many_open", "log.too_many_open"),
        (19_001, True, "log.many_open", "log.too_many_open"),
    ],
)
def test_open_runs_are_warned_of_and_refused_where_the_page_says(count, was_full, before, at):
    assert f"{count - was_full:,}" in PAGE
    checkpoint = SimpleNamespace(full=was_full, live=())
    ledgers = [SimpleNamespace(is_whole=True, live_count=n, latest_checkpoint=checkpoint) for n in (count - 1, count)]
    assert [trouble and trouble.code for trouble in map(OpenRunLimit().trouble, ledgers)] == [before, at]


@pytest.mark.parametrize(
    ("within", "past"),
    [([b"A: b"] * 250, [b"A: b"] * 256), ([b"A: " + b"b" * (99 << 10)], [b"A: " + b"b" * ((100 << 10) + 1)])],
    ids=["headers", "a header's bytes"],
)
async def test_a_replys_headers(within, past):
    async with line(reply(*within), reply(*past)) as server:
        with capped():
            assert (await server.ask()).status == 200
            with pytest.raises(ProtocolError):
                await server.ask()


async def test_a_search_an_age_and_the_consoles_bodies(deployment, open_console, tmp_path):
    assert "200 characters, and 10,000 results" in PAGE and "36,500 days" in PAGE
    async with deployment.connect() as session, open_console(session) as visitor:
        await visitor.get(visitor.link)
        words = " ".join(chr(0x4E00 + number) for number in range(100))
        with capped():
            assert await api.search(session, f"{words}x", limit=10_000) == []
            for past in ({"words": f"{words}xx"}, {"limit": 10_001}):
                with refused("usage"):
                    await api.search(session, **past)
            assert (await api.archive(session, tmp_path / "archive", older_than=36_500)).file is None
            with refused("usage"):
                await api.archive(session, tmp_path / "archive", older_than=36_500.01)
            for path, limit in (("/approve", 64 << 10), ("/uploads", (20 << 20) + (64 << 10))):
                replies = [await visitor.post(path, content=bytes(size)) for size in (limit, limit + 1)]
                assert [one.status_code for one in replies] == [403, 413]  # The first lacks only its token.
