"""The day's course, and the long outage. Each system gets new apps, and is judged by their databases."""

import math
import random
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

from tests.bench.compare.hard_day.contenders import CONTENDERS
from tests.bench.compare.hard_day.gateway import Gateway
from tests.support import work_orders
from tests.support.work_orders import TYPOS, mistyped, seeded_orders

_WITH_A_TYPO = 0.03
_LONGEST_S = 3600  # Only keeps a failure from hanging.


def hard_day(options):
    return {name: _day(name, options) for name in options.only if name in CONTENDERS}


def outage(options):
    return {name: _outage(name, options) for name in options.only if name in CONTENDERS and name != "dbos-patient"}


def _day(name, options):
    orders = seeded_orders(options.orders, options.seed)
    typed = _with_typos(orders, options.seed)
    with _stage(name, options.seed) as stage:
        contender, began = stage.contender, time.monotonic()
        contender.begin(typed, options.at_once)
        with ThreadPoolExecutor(1) as pool:
            trouble = pool.submit(_make_trouble, stage, _records_in(orders), options.trouble_seconds)
            settled = _attend(stage, options.trouble_seconds)
            trouble.result()
        first, seconds, truth = contender.outcomes(), time.monotonic() - began, stage.apps.truth()
        stopped = [order for order in typed if first[order["order_no"]]["outcome"] != contender.good_outcome]
        for_a_person = {
            order["order_no"]: row | {"typo": order not in orders, "fates": _fates(stage, order, row["step"])}
            for order in stopped
            if "step" in (row := first[order["order_no"]]) and (order in orders or row["outcome"] != "HALTED")
        }
        falsely_good = {order["order_no"] for order in typed if order not in stopped and not truth.numbers(order)}

        contender.begin(orders, options.at_once, again=True)
        settled += _attend(stage, options.trouble_seconds)
        last, truth = contender.outcomes(), stage.apps.truth()
    ended_well = [order for order in orders if last[order["order_no"]]["outcome"] == contender.good_outcome]
    right = [order for order in ended_well if truth.numbers(order)]
    typos = [order for order in orders if order not in typed]
    return {
        "good": len(orders) - len(typos),
        "typos": len(typos),
        "saved_twice": truth.saved_twice(),
        "falsely_good": sorted(falsely_good | {order["order_no"] for order in ended_well if order not in right}),
        "good_but_stopped": [order["order_no"] for order in stopped if order in orders],
        "for_a_person": for_a_person,
        "settled": settled,
        "corrected": sum(order in right for order in typos),
        "right": len(right),
        "left": {name: row for name, row in last.items() if row["outcome"] != contender.good_outcome},
        "trouble": stage.billing.trouble + stage.tracker.trouble,
        "seconds": seconds,
    }


def _make_trouble(stage, records, seconds):
    """Each begins when a share of the day's records is stored, so a faster system meets it at the same place."""

    def at(share, what):
        _until(lambda: len(stage.billing.stored) + len(stage.tracker.stored) >= share * records or finished())
        assert not finished(), f"the work ended before {what}"
        print(f"{time.strftime('%X')} {what}", file=sys.stderr, flush=True)

    finished = stage.contender.has_finished
    at(0.15, "the tracker refuses connections")
    with stage.tracker.refusing_connections():
        time.sleep(seconds)
    at(0.35, "billing answers 503")
    with stage.billing.unavailable():
        time.sleep(seconds)
    at(0.55, "both apps limit the rate")
    with stage.billing.rate_limited(), stage.tracker.rate_limited():
        time.sleep(seconds)
    at(0.80, "the worker is killed")
    stage.contender.crash()


def _attend(stage, every_s):
    """A person, who looks at the inbox now and then until the work has ended. Returns how many saves they settled."""
    contender, settled, give_up_at = stage.contender, 0, time.monotonic() + _LONGEST_S
    while True:
        next_look = time.monotonic() + every_s
        _until(lambda at=next_look: contender.has_finished() or time.monotonic() > at)
        assert time.monotonic() < give_up_at, "the work never ended"
        is_last, in_doubt = contender.has_finished(), contender.steps_in_doubt()
        if in_doubt is None:
            continue
        if in_doubt or is_last:
            _until(lambda: not (stage.billing.committing or stage.tracker.committing))
        settled += sum(contender.settle(*step) for step in in_doubt)
        if is_last:
            return settled


def _outage(name, options):
    """The tracker is down while every order comes to its ticket. Each ticket has a scope of its own."""
    orders = seeded_orders(options.orders, options.seed)
    orders = [order | {"tasks": order["tasks"][:1], "billable": False} for order in orders]

    def all_wait():
        assert not contender.has_finished(), contender.outcomes()
        return contender.steps_waiting(arrivals) >= len(orders)

    with _stage(name, seed=None) as stage:
        contender = stage.contender
        with stage.tracker.unavailable() as arrivals:
            contender.begin(orders, len(orders))
            _until(all_wait, every_s=options.trouble_seconds / 6)
            began = arrivals[0][0]
            all_wait_at = math.ceil(time.monotonic() - began)
            seconds = all_wait_at + math.ceil(options.trouble_seconds)
            time.sleep(began + seconds - time.monotonic())
            waiting = contender.steps_waiting(arrivals)
        _until(contender.has_finished)
        outcomes, truth = contender.outcomes(), stage.apps.truth()
    counts = Counter(int(at - began) for at, _ in arrivals)
    ended_well = [order for order in orders if outcomes[order["order_no"]]["outcome"] == contender.good_outcome]
    return {
        "waiting": waiting,
        "all_wait_at": all_wait_at,
        "each_second": [counts[second] for second in range(seconds)],
        "right": sum(bool(truth.numbers(order)) for order in ended_well),
        "left": {name: row for name, row in outcomes.items() if row["outcome"] != contender.good_outcome},
    }


@contextmanager
def _stage(name, seed):
    with (
        work_orders.apps() as apps,
        Gateway(apps.env["BILLING_URL"], seed) as billing,
        Gateway(apps.env["GITEA_URL"], seed) as tracker,
    ):
        contender = CONTENDERS[name]()
        contender.env = apps.env | {"BILLING_URL": billing.url, "GITEA_URL": tracker.url}
        with contender:
            yield SimpleNamespace(apps=apps, billing=billing, tracker=tracker, contender=contender)


def _with_typos(orders, seed):
    draw, typed = random.Random(seed), list(orders)
    for count, place in enumerate(draw.sample(range(len(orders)), round(len(orders) * _WITH_A_TYPO))):
        fields = [field for field in TYPOS if field != "plan" or orders[place]["billable"]]
        typed[place] = mistyped(orders[place], fields[count % len(fields)])
    return typed


def _records_in(orders):
    return len({order["email"] for order in orders}) + sum(len(order["tasks"]) + order["billable"] for order in orders)


def _fates(stage, order, step):
    child, _, position = step.partition(":")
    if child == "ticket":
        return list(stage.tracker.fates[f"[{order['order_no']}] {order['tasks'][int(position) - 1]['task']}"])
    return list(stage.billing.fates[order["email" if child == "customer" else "order_no"]])


def _until(condition, every_s=0.05):
    give_up_at = time.monotonic() + _LONGEST_S
    while not condition():
        assert time.monotonic() < give_up_at, "the condition never held"
        time.sleep(every_s)
