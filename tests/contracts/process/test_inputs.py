"""From what a submitter gives to what a request seals."""

import pytest

from handfast.contracts.process.inputs import checked_inputs
from handfast.contracts.process.items import MAX_ITEMS
from handfast.operations.plans.loading import load_plan
from tests.support.checks import refused
from tests.support.shop import Shop, ShopApp

BOLT = {"sku": "bolt", "count": 4}


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    with ShopApp() as app, Shop(tmp_path_factory.mktemp("shop"), app) as shop:
        return load_plan(shop.parent, with_paths=False)


def test_a_list_becomes_one_input_for_each_item_however_it_is_given(plan):
    inputs = checked_inputs(plan, Shop.params())
    assert inputs == {
        "account_no": "A-1",
        "email": "kim@example.org",
        "name": "Kim",
        "order_no": "SO-1",
        "amount": "12.50",
        "billable": "true",
        "reserve:1": '{"count":"4","sku":"bolt"}',
        "reserve:2": '{"count":"2","sku":"nut"}',
    }
    as_typed = '[{"count": "4", "sku": "bolt"}, {"sku": "nut", "count": 2}]'
    assert checked_inputs(plan, Shop.params(parts=as_typed)) == inputs
    assert plan.step_names(inputs) == ["account", "customer", "reserve:1", "reserve:2", "invoice"]


def test_an_empty_list_is_one_step(plan):
    assert plan.step_names(checked_inputs(plan, Shop.params(parts=[]))) == ["account", "customer", "reserve", "invoice"]


def test_what_only_a_skipped_step_takes_need_not_be_given(plan):
    assert "amount" not in checked_inputs(plan, Shop.params(billable=False, amount=None))


@pytest.mark.parametrize(
    ("changes", "code", "saying"),
    [
        ({"amount": None}, "param.missing", "amount is missing"),
        ({"billable": None}, "param.missing", "billable is missing"),
        ({"billable": ""}, "param.mistyped", "billable must be true or false"),
        ({"billable": "yes"}, "param.mistyped", "billable must be true or false"),
        ({"billable": False, "amount": "12,50"}, "param.mistyped", "amount"),
        ({"parts": None}, "param.missing", "parts is missing"),
        ({"parts": ""}, "param.mistyped", "parts must be a JSON list"),
        ({"parts": "bolt"}, "param.mistyped", "parts must be a JSON list"),
        ({"parts": BOLT}, "param.mistyped", "parts must be a JSON list"),
        ({"parts": ["bolt"]}, "param.mistyped", "parts[0] must be an object"),
        ({"parts": [BOLT, {"sku": "nut"}]}, "param.missing", "parts[1].count"),
        ({"parts": [BOLT, BOLT | {"count": "2.5"}]}, "param.mistyped", "parts[1].count must be a whole number"),
        ({"parts": [BOLT | {"colour": "red"}]}, "param.mistyped", "only the fields sku, count"),
        ({"parts": [BOLT] * (MAX_ITEMS + 1)}, "param.too_large", "Split the list"),
        ({"sku": "bolt"}, "param.unknown", "a field of each item of parts"),
        ({"reserve:1": "{}"}, "param.unknown", "No step takes"),
    ],
)
def test_bad_inputs_are_refused_by_name(plan, changes, code, saying):
    with refused(code, saying):
        checked_inputs(plan, Shop.params(**changes))


def test_a_correction_changes_only_what_it_names(plan):
    first = checked_inputs(plan, Shop.params())
    assert checked_inputs(plan, {"amount": "13"}, first) == first | {"amount": "13"}
    assert checked_inputs(plan, {"parts": [BOLT]}, first).keys() == first.keys() - {"reserve:2"}


def test_a_correction_that_brings_a_step_in_must_give_what_it_takes(plan):
    first = checked_inputs(plan, Shop.params(billable=False, amount=None))
    with refused("param.missing", "amount"):
        checked_inputs(plan, {"billable": True}, first)
