"""How a second try is told from the next part of a save. test_browser_repeats.py does it in Chromium."""

import pytest

from handfast.services.connectors.page_writes import PageWrites

A, B = "0b9d6f0e-6d3c-4f57-9a55-2f1f0c6a7e11", "7c1e2d44-91ab-4c0d-8e3f-5a6b7c8d9e0f"
LINE_1, LINE_2 = "line-0000123", "line-0000124"
SAVE = "/save number=R-1"
AT_ONCE, WHILE_WAITING, AFTER_THE_REPLY = "at once", "while waiting", "after the reply"
ALWAYS = {AT_ONCE, WHILE_WAITING, AFTER_THE_REPLY}


@pytest.fixture
def writes():
    made = PageWrites(["R-1", 'a "bad"\nknée', ""])
    made.page_received(f'<tr data-id="{LINE_1}"><tr data-id="{LINE_2}">'.encode())
    return made


def ask(writes, request, now=0.0):
    target, _, body = request.partition(" ")
    return writes.asked("POST", f"http://app{target}", body.encode(), now)


@pytest.mark.parametrize(
    ("first", "second", "withheld"),
    [
        (SAVE, SAVE, ALWAYS),
        (SAVE, '/save {"number": "R-1"}', ALWAYS),
        ("/save why=a+%22bad%22%0D%0Akn%C3%A9e", r'/save {"why": "a \"bad\"\nknée"}', ALWAYS),
        (f"{SAVE}&id={A}", f"{SAVE}&id={B}", ALWAYS),
        (f"/save/{A} number=R-1", f"/save/{B} number=R-1", ALWAYS),
        ("/save?t=1798367400123 number=R-1", "/save?t=1798367401456 number=R-1", ALWAYS),
        (f"{SAVE}&at=2026-12-27T10:30:00.123Z", f"{SAVE}&at=2026-12-27T10:30:02.456Z", ALWAYS),
        (SAVE, f"{SAVE}&retryCount=1", ALWAYS),
        (f"{SAVE}&csrf={LINE_1}", f"{SAVE}&csrf={LINE_2}", ALWAYS),
        ("/token", "/token", {AT_ONCE, WHILE_WAITING}),
        (f"{SAVE}&n=1", f"{SAVE}&n=2", {WHILE_WAITING}),
        (f"{SAVE}&line={LINE_1}", f"{SAVE}&line={LINE_2}", {WHILE_WAITING}),
        (f"{SAVE}&on=2027-01-04", f"{SAVE}&on=2027-01-11", {WHILE_WAITING}),
        (f"{SAVE}&sum=12500.00", f"{SAVE}&sum=-12500.00", {WHILE_WAITING}),
        (SAVE, "/spare number=R-1", {WHILE_WAITING}),
        (SAVE, "/notes number=R-1&note=seen", set()),
        (SAVE, "/save number=R-10", set()),
        (f"/lines/{LINE_1}/close", f"/lines/{LINE_2}/close", set()),
        ("/rpc get=patient", "/rpc get=referrals", set()),
    ],
)
@pytest.mark.parametrize("when", sorted(ALWAYS))
def test_a_second_write_is_withheld_only_if_it_may_be_the_first_again(writes, first, second, withheld, when):
    earlier = ask(writes, first)
    if when == AFTER_THE_REPLY:
        writes.ended(earlier, 200)
    later = ask(writes, second, 0.01 if when == AT_ONCE else 5)
    assert writes.why_withheld(earlier) is None
    assert bool(writes.why_withheld(later)) == (when in withheld)


@pytest.mark.parametrize(
    ("status", "same", "other"),
    [(status, True, True) for status in (None, 307, 308, 408, 500, 504)]
    + [(status, True, False) for status in (200, 303, 409, 422)]
    + [(status, False, False) for status in (401, 403, 429)],
)
@pytest.mark.parametrize("request_", [SAVE, "/other"])
def test_what_a_reply_allows_next(writes, status, same, other, request_):
    writes.ended(ask(writes, SAVE), status)
    assert bool(writes.why_withheld(ask(writes, request_))) == (same if request_ == SAVE else other)


def test_a_write_that_waited_its_turn_is_withheld_if_the_one_before_is_lost(writes):
    first, second = ask(writes, SAVE), ask(writes, "/other")
    writes.ended(first, None)
    writes.before_click()
    assert writes.why_withheld(second) and writes.why_withheld(ask(writes, "/third"))


def test_after_a_repeat_nothing_new_is_sent(writes):
    first, _ = ask(writes, SAVE), ask(writes, SAVE)
    writes.ended(first, 200)
    writes.before_click()
    assert writes.why_withheld(ask(writes, "/other"))


def test_a_nonce_that_the_system_echoes_is_still_a_nonce(writes):
    writes.ended(ask(writes, f"{SAVE}&id={A}"), 200)
    writes.page_received(A.encode())
    assert writes.why_withheld(ask(writes, f"{SAVE}&id={A}"))


def test_a_save_that_led_to_a_forbidden_page_was_not_turned_away(writes):
    first = ask(writes, SAVE)
    writes.ended(first, 303)
    writes.ended(first, 403)
    assert writes.why_withheld(ask(writes, SAVE))


def test_a_page_may_keep_two_lines_in_flight(writes):
    first, _ = ask(writes, f"{SAVE}&line=1"), ask(writes, f"{SAVE}&line=2")
    writes.ended(first, 200)
    assert writes.why_withheld(ask(writes, f"{SAVE}&line=3", 5)) is None
