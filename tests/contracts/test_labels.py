import pytest

from handfast import api
from handfast.contracts.process.labels import fill_title, step_label, title_template, value_label
from handfast.operations.plans.loading import load_plan


def plan_of(shop):
    return load_plan(shop.parent, with_paths=False)


def test_labels_are_stored_only_when_used_and_never_make_work_look_new(shop):
    bare = plan_of(shop)
    assert not any(word in bare.model_dump_json() for word in ("title", "label"))
    assert (title_template(bare), value_label(bare, "order_no")) == (None, "order no")

    words = "label: Reserve a part\nlabels: {sku: Part, order_no: Order}\nscope:"
    named = {"step_labels": {"invoice": "Bill it"}, "labels": {"order_no": "Order number"}}
    shop.edit("reserve", "scope:", words, title="{{{order_no}}} {name}", **named)
    plan = plan_of(shop)
    assert plan.work_digest == bare.work_digest and plan.can_continue(bare)
    assert [step_label(plan, name) for name in ("reserve:2", "invoice")] == ["Reserve a part, item 2", "Bill it"]
    assert [value_label(plan, name, "reserve") for name in ("sku", "order_no")] == ["Part", "Order number"]
    assert fill_title(title_template(plan), {"order_no": "{name}"}) == "{{name}}"


@pytest.mark.parametrize(
    ("mistake", "said"),
    [
        ({"title": "Order {customer_id}"}, r"line \d+.*not an input with one value; use account_no"),
        ({"title": "Order {parts}"}, "not an input with one value"),
        ({"title": "Order {"}, "must begin a name"),
        ({"labels": {"order": "Order"}}, r"line \d+.*no input, parameter"),
        ({"step_labels": {"bill": "Bill it"}}, "no child of this name"),
        ({"labels": {"name": "x" * 81}}, "80"),
    ],
)
def test_a_label_for_nothing_is_refused(shop, mistake, said):
    with pytest.raises(api.Refusal, match=said):
        shop.define(**mistake)


def test_a_capabilitys_label_for_nothing_is_refused(shop):
    with pytest.raises(api.Refusal, match="no parameter, field of an item, or fact"):
        shop.edit("reserve", "scope:", "labels: {part: Part}\nscope:")
