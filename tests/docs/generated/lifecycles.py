"""A diagram for each kind of step, from the tables that the rules read."""

from handfast.events.log.lifecycles import LIFECYCLES

ASKED = {"never": "never", "if_gated": "where saves need approval", "always": "always"}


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
    return "\n".join([*lines, "```", "", " ".join(filter(None, facts))])


def diagrams():
    return "\n\n".join(section(kind, lifecycle) for kind, lifecycle in LIFECYCLES.items())
