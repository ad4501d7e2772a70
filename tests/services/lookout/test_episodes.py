"""When monitors are told of a trouble."""

from handfast.events.views.troubles import Trouble
from handfast.services.lookout.herald import Episodes

DOWN = Trouble(code="system.down", about="emr", cause="It is down.")
FILLING, FULL = (Trouble(code=f"log.{state}", about="the log", cause="No room.") for state in ("filling", "full"))


def told(seen_at, until, every=2, blind=()):
    episodes = Episodes()
    return [
        (second, trouble.code, "over" if is_over else "alert")
        for second in range(0, until, every)
        for trouble, is_over in episodes.news(seen_at(second), second, sees_all=second not in blind)
    ]


def test_a_restart_or_a_hiccup_wakes_nobody():
    assert told(lambda second: [DOWN] * (second < 18), 100) == []


def test_one_that_flickers_is_told_once_and_ends_once():
    flickering = told(lambda second: [DOWN] * (second <= 60 and second % 6 == 0), 100)
    assert flickering == [(24, "system.down", "alert"), (70, "system.down", "over")]


def test_one_that_lasts_is_told_again_each_day():
    assert [second for second, *_ in told(lambda _: [FILLING], 200_000, every=3600)] == [0, 86_400, 172_800]


def test_nothing_is_said_to_be_over_while_it_could_not_be_seen():
    assert told(lambda second: [DOWN] * (second <= 20), 100, blind=range(22, 61))[1] == (70, "system.down", "over")


def test_a_warning_that_came_true_is_not_said_to_be_over():
    assert told(lambda second: [FULL if second else FILLING], 100) == [
        (0, "log.filling", "alert"),
        (2, "log.full", "alert"),
    ]
