import json
import sqlite3
from contextlib import closing
from datetime import date, datetime, timedelta

import pytest

from handfast import api
from handfast.contracts.values.search import folded
from handfast.services.nats.jetstream import JetStreamStore
from tests.support.people import add_person, key_id, refused
from tests.support.web import Reply


@pytest.mark.parametrize(
    ("stored", "typed"),
    [
        ("Zoë MÜLLER", "zoe muller"),
        ("Søren Łukasz Straße", "soren lukasz strasse"),
        ("İnci", "inci"),
        ("\u0639\u0644\u06cc\u200c\u0631\u0636\u0627", "\u0639\u064e\u0644\u064a\u0631\u0636\u0627"),
        ("R-\u06f1\u06f2", "\uff52-12"),
    ],
)
def test_spellings_that_people_take_for_the_same_are_folded_alike(stored, typed):
    assert folded(stored) == folded(typed)


async def test_a_line_of_runs_is_found_once_by_any_of_its_words(shop):
    shop.define(title="Order {order_no} for {name}")
    shop.app.answer_saves("invoices", Reply({}, 422))
    first = await shop.run(name="Zoë Müller")
    other = await shop.run(name="Lee", email="lee@example.org", order_no="SO-2", parts=[{"sku": "pin", "count": 1}])
    async with shop.connect() as session:

        async def found(words="", **filters):
            return [work.run_id for work in await api.search(session, words, **filters)]

        assert await found("muller", state="stopped") == [first.run_id]
        later = await api.resume(session, first.run_id, params={"amount": "13.75"})
        [work] = await api.search(session, "MULLER zoe")
        assert (work.title, work.state) == ("Order SO-1 for Zoë Müller", "VERIFIED")
        assert (work.runs, work.started_at) == ((first.run_id, later.run_id), first.started_at)
        for words in ("I-0002", "c-0001 bolt", "13.75", first.run_id[:8]):
            assert await found(words) == [later.run_id]
        assert await found("gold") == await found(process="job") == [other.run_id, later.run_id]
        assert await found("zoe lee") == await found("sku") == await found(process="other") == []

        today = work.started_at.astimezone().date()
        assert later.run_id in await found(since=today, until=today)
        assert await found(until=today - timedelta(1)) == await found(since=date.max) == []
        with refused("usage"):
            await found(state="done")
    assert b"muller" not in b"".join(path.read_bytes() for path in shop.data_dir.glob("runs.db*")).lower()
    assert "Zoë" not in shop.cli("search", "zoe").stdout
    [listed] = json.loads(shop.cli("search", "zoe", "--show-values", "--json").stdout)
    assert (listed["title"], datetime.fromisoformat(listed["started_at"])) == (work.title, work.started_at)


async def test_what_one_person_opened_serves_just_those_who_could_open_it_until_it_is_erased(shop, monkeypatch, caplog):
    colleague, elsewhere = add_person(shop, "colleague"), add_person(shop, "elsewhere", ["other"])
    run_id = (await shop.run()).run_id
    late = add_person(shop, "late")

    def table(query):
        with closing(sqlite3.connect(shop.data_dir / "runs.db")) as db:
            return [value for (value,) in db.execute(query)]

    async with shop.connect() as session:
        assert len(await api.search(session, "kim")) == 1
        [box], audience = table("select box from copy"), table("select key_id from audience")
        assert set(audience) == {key_id(colleague), key_id(shop.data_dir / "keys/person.pem")}
        with monkeypatch.context() as patch:
            patch.setattr(JetStreamStore, "get_keys", None)
            assert len(await api.search(session, "kim", person=colleague)) == 1
        assert "hidden from your key" not in caplog.text
        for key in (late, elsewhere):
            caplog.clear()
            assert await api.search(session, "kim", person=key) == []
            assert "hidden from your key" in caplog.text
            assert [work.summary for work in await api.search(session, person=key)] == [None]

        await api.erase(session, run_id)
        assert not any(box[:64] in path.read_bytes() for path in shop.data_dir.glob("runs.db*"))
        assert await api.search(session, "kim") == []


async def test_trials_are_not_hidden_work_and_a_name_may_be_pasted_with_its_comma(shop, caplog):
    async with shop.connect() as session:
        await api.try_save(session, shop.folder / "account", {"account_no": "A-1"})
    late = add_person(shop, "late")
    await shop.run(name="Zoë Müller")
    async with shop.connect() as session:
        assert len(await api.search(session, '"Müller, Zoë"', person=late)) == 1
    assert "hidden from your key" not in caplog.text
