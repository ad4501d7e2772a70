"""What people call a piece of work, its steps and its values. None of it bears on how a run goes."""

from collections.abc import Mapping

from handfast.contracts.process.items import child_of, position_of
from handfast.contracts.process.own import HandfastProcess
from handfast.contracts.process.plan import Plan
from handfast.contracts.templates.text import Reference, parts


def plain(name: str) -> str:
    return name.replace("_", " ")


def step_label(plan: Plan, name: str) -> str:
    """The parent's word wins over the capability's."""
    child, own = child_of(name), plan.parent.step_labels if isinstance(plan.parent, HandfastProcess) else {}
    label = own.get(child) or plan.steps[child].interface.label or plain(child)
    return f"{label}, item {position}" if (position := position_of(name)) else label


def value_label(plan: Plan, name: str, child: str | None = None) -> str:
    """Of an input, an item's field, a fact of `child`, or `step.fact`."""
    if "." in name:
        child, _, name = name.partition(".")
    sources = [plan.parent.labels] if isinstance(plan.parent, HandfastProcess) else []
    sources += [plan.steps[step].interface.labels for step in ([child] if child else []) + list(plan.graph.order)]
    return next((labels[name] for labels in sources if name in labels), plain(name))


def step_label_or_name(plan: Plan, name: str) -> str:
    """For authors and auditors, who would rather have the exact name than one that only reads better."""
    return name if step_label(plan, child_of(name)) == plain(child_of(name)) else step_label(plan, name)


def value_label_or_name(plan: Plan, name: str, child: str | None = None) -> str:
    label = value_label(plan, name, child)
    return name if label == plain(name.rpartition(".")[2]) else label


def title_template(plan: Plan) -> str | None:
    """A capability's own serves where it runs alone."""
    if isinstance(plan.parent, HandfastProcess) and plan.parent.title:
        return plan.parent.title
    return next(iter(plan.steps.values())).interface.title if len(plan.steps) == 1 else None


def fill_title(template: str, inputs: Mapping[str, str]) -> str:
    """The result is made of values, so it is never stored in the clear."""
    return "".join(
        inputs.get(part.path, "") if isinstance(part, Reference) else part for part in parts(template)
    ).strip()
