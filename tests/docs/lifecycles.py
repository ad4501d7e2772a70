"""Draws docs/reference/lifecycles.md from the tables: `python -m tests.docs.lifecycles`."""

from handfast.events.log.lifecycles import LIFECYCLES
from tests.support.pages import DOCS

PAGE = DOCS / "reference/lifecycles.md"
ASKED = {"never": "never", "if_gated": "where saves need approval", "always": "always"}
HEAD = """# The lifecycle of each kind of step

Drawn from `events/log/lifecycles.py` by `python -m tests.docs.lifecycles`. Each box is a slot, with the role that
writes it. An arrow leads from an event to one that must name it as its cause; `start` stands for the request and the
endings of the step's predecessors. A step that goes well ends at the double box. [The log's format](log-format.md) says
what each event holds.
"""


def section(kind, lifecycle):
    lines = [f"## {kind.replace('_', ' ').capitalize()}", "", "```mermaid", "flowchart LR"]
    for slot, rule in lifecycle.slots.items():
        others = ", ".join(role for role in rule.or_by if role != rule.written_by)
        label = "<br/>".join(filter(None, [f"<b>{slot}</b>", rule.written_by, others and f"or {others}"]))
        lines.append(f'    {slot}[["{label}"]]' if slot == lifecycle.ends_at else f'    {slot}["{label}"]')
        lines += [f"    {'start' if rule.starts else cause} --> {slot}" for cause in rule.after]
    if "permit" in lifecycle.slots and "answer" in lifecycle.slots:
        lines.append("    answer -. if asked .-> permit")
    facts = [
        f"A person is asked: {ASKED[lifecycle.asks]}.",
        lifecycle.holds_scope and "It takes its turn in its scope.",
        lifecycle.needs_checker and "It is COMPLETED_UNVERIFIED until a checker confirms it.",
    ]
    return "\n".join([*lines, "```", "", " ".join(filter(None, facts)), ""])


def page():
    return "\n".join([HEAD, *(section(kind, lifecycle) for kind, lifecycle in LIFECYCLES.items())])


if __name__ == "__main__":
    PAGE.write_text(page())
