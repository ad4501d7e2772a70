"""Runs, events and refusals as a coordinator would say them."""

import json
import re
import unicodedata
from typing import NamedTuple

from markupsafe import Markup

from handfast.contracts.capability.judge import Difference
from handfast.contracts.encoding import as_text
from handfast.contracts.outcomes import IN_WORDS, StepOutcome
from handfast.contracts.process.items import child_of, position_of
from handfast.contracts.process.labels import plain, step_label, value_label
from handfast.contracts.process.plan import Plan
from handfast.contracts.refusal import Reason, Refusal
from handfast.contracts.values.params import Param
from handfast.events.log.bodies import Body, Checked, Claimed, Rechecked, Requested
from handfast.events.log.signing import Event
from handfast.events.run import waits
from handfast.events.run.state import Run
from handfast.events.run.steps import Step
from handfast.events.views import attention
from handfast.events.views.troubles import Trouble

STATES = {
    "approval": "Waiting for approval",
    "task": "Waiting for a task",
    "check": IN_WORDS["RECONCILIATION_REQUIRED"],
    "stopped": "Stopped",
    "settled": "Ready to carry on",
    "running": "Running",
    "waiting": "Waiting, and will go on",
    "VERIFIED": IN_WORDS["VERIFIED"],
    "COMPLETED_UNVERIFIED": IN_WORDS["COMPLETED_UNVERIFIED"],
    "HALTED": "Stopped on purpose",
    "closed": "Dealt with elsewhere",
    "replaced": "Replaced by a corrected row",
    "trial": "Qualification trial",
}
APPROVAL_MODES = {
    "each_item": "A person approves each save",
    "problems_only": "Only problems go to a person",
    "not_gated": "Saves do not wait for a person",
}

LIKELY_A_TYPO = ("action.refused", "identity.not_found", "param.mistyped")
HINTS = {
    "integer": "a whole number",
    "decimal": "like 1250.50",
    "date": "like 2026-03-31",
    "datetime": "like 2026-03-31T14:30:00+01:00",
    "list": 'like ["a", "b"]',
}

_SHARE_COMMAND = re.compile(r": `handfast keys share .*?(?: --since ([\d-]+))?`")
_FAILED_READ = re.compile(r"The read `[^`]*` failed")
_FOR_A_TERMINAL = re.compile(r"[` ]--\w|\bhandfast (approve|status|reconcile|batches|run|resume)\b|the same command")
# Advice that would go with its command, and leave a row's mistake with no way out.
_ON_THE_PAGE = {
    r", then: handfast reconcile .*?\(or --not-saved\)": ", and answer for it in the inbox",
    r"add `--retry-halted`": 'choose "Try stopped rows again too"',
    r"Correct that run with `handfast resume .*?`": "Correct that run on its own page",
    r",? or,? (if [^,.]*, )?(add |tell them apart with )?`--[^`]*`(?=\.)": "",
}
_PARAMETER = re.compile(r"(?:Step \S+: )?The parameter (?:\w+\[\d+\]\.)?(\w+) ")
_WITH_A_DIGIT = re.compile(r"((?<![!-~])[!-~]*?[0-9](?:[!-~]*[A-Za-z0-9])?)")
_PROBLEMS = {
    "missing": "Not there",
    "wrong": "Different",
    "duplicate": "There twice",
    "remains": "Still there",
    "added": "An extra record",
    "changed": "Changed as well",
    "lost": "Gone",
    "unclear": "Cannot be read",
}
_CAUSES = {
    "identity.not_found": "The system has no record that matches these details.",
    "identity.several": "More than one record matches these details, so the right one is not known.",
    "check.missing": "The save was sent, but the record did not appear.",
    "check.wrong": "The record is there, but it is not what was sent.",
    "check.duplicate": "The record is there more than once.",
    "check.added": "Another record appeared while this one was being saved.",
    "check.changed": "Something else changed while this was being saved.",
    "scope.unreconciled": "An earlier save to the same records has to be checked first.",
    "reconcile.not_confirmed": "Handfast looked again, and cannot confirm the save. What it found is below.",
    "reconcile.not_absent": "Handfast looked again, and cannot be sure that nothing was saved. What it found is below.",
    "reconcile.executor_unaccounted": "The program that was sending this save may still be running.",
    "log.restored_unsent": "Handfast was put back from a backup. Nothing was sent for this step.",
    "approval.expired": "Nobody approved it in time.",
    "action.refused": "The system refused the save.",
    "action.busy": "The system was too busy to take the save.",
    "scope.yet_to_appear": "An earlier save to the same records was accepted, and has yet to appear.",
}
# The commands' remedies name flags. These name what is on the page.
_REMEDIES = {
    "reconcile.not_confirmed": "Correct the record and try again, or choose another answer.",
    "reconcile.not_absent": "Choose another answer, or remove what was saved and try again.",
    "reconcile.executor_unaccounted": "Make sure that it has stopped, tick the box that says so, and try again.",
    "reconcile.possible_duplicate": "Look at each in the system, and tick it only if it is no copy.",
    "reconcile.no_baseline": "Look at the system, and close the run as dealt with elsewhere.",
    "scope.unreconciled": "Find it under Records to check in the inbox, settle it, then try this one again.",
    "identity.not_found": "If the details are wrong, correct them. If the record is missing, add it and try again.",
    "action.refused": "Correct what it objects to, here or in the system.",
    "action.busy": "Try again later.",
    "worklist.key_changed": "Choose the column that was used before, below, or take those rows out.",
    "param.missing": "Fill it in.",
    "identity.several": "Merge or correct the records in the system.",
}


class Task(NamedTuple):
    title: str
    hint: str
    yes: str


TASKS = {
    "review": Task("Review", "Look at what follows. The run goes on only if you approve it.", "Approve"),
    "decide": Task("Decide", "The run goes on only if you approve.", "Approve"),
    "actuate": Task("Do this by hand", "It counts once a separate check confirms it.", "I have done it"),
    "authenticate": Task(
        "Sign in", "Sign in to the system, then say so here. Type no password here.", "I am signed in"
    ),
}


class Standing(NamedTuple):
    look: str  # The class of its badge.
    text: str


class Comparison(NamedTuple):
    problem: str
    where: str
    expected: dict[str, str]
    found: dict[str, str]


def place(step: Step) -> str:
    return {"capability": f"in {step.interface.system}", "human": "by a person"}.get(
        step.planned.child_kind, "by a program"
    )


def legible(text: str) -> str:
    """Escaping keeps markup out. This shows the characters that would hide or reorder what is approved."""
    return as_text(text, keep="\r\n\xa0")


def work_title(text: str) -> Markup:
    """After a name that reads from right to left, 2026-03-05 would show as 05-03-2026. So numbers are set apart."""
    if not any(unicodedata.bidirectional(letter) in ("R", "AL") for letter in text):
        return Markup.escape(legible(text))
    pieces = enumerate(_WITH_A_DIGIT.split(legible(text)))
    return Markup().join(Markup("<bdi>%s</bdi>") % piece if place % 2 else piece for place, piece in pieces)


def with_labels(plan: Plan, text: str) -> str:
    """A refusal of a typed value, which names its field as the form does."""
    return _PARAMETER.sub(lambda found: f"{value_label(plan, found[1])} ", text)


def choices(param: Param, current: str) -> dict[str, str]:
    """What a list to pick from offers. It always holds the current value, so that an untouched form changes nothing."""
    offered = {"true": "Yes", "false": "No"} if param.type == "boolean" else {code: code for code in param.choices}
    blank = {"": ""} if param.optional else {}
    return blank | ({} if current in offered else {current: current}) | offered if offered else {}


def standing(step: Step) -> Standing:
    if step.resolution:
        saved = "Done and checked, later" if step.confirmation else "Done, to be checked again"
        text = {"saved": saved, "not_saved": "Not saved"}.get(step.resolution.body.finding, STATES["closed"])
        return Standing("VERIFIED" if step.confirmation else "closed", text)
    if step.unresolved:
        return Standing("check", STATES["check"])
    if step.found:
        return Standing("VERIFIED", "Looked up" if step.planned.kind == "look_up" else "Found, nothing saved")
    if step.outcome:
        return Standing(step.outcome, IN_WORDS[step.outcome])
    if step.awaits_answer:
        return Standing("approval", STATES["task" if step.lifecycle.is_task else "approval"])
    if awaited := waits_for(step):
        return Standing("waiting", f"Waiting for {awaited}")
    return Standing("running", "Under way") if step.in_progress else Standing("NOT_STARTED", "Still to do")


def waits_for(step: Step) -> str | None:
    """What a step is riding out by itself."""
    if pause := waits.current(step):
        return "an earlier save" if pause.is_for_scope else step.interface.system
    return f"the record to appear in {step.interface.system}" if step.is_yet_to_appear else None


def why_waiting(step: Step) -> str:
    if (pause := waits.current(step)) is None:
        return f"{step.interface.system} accepted the save, and has yet to show it."
    return cause(pause.reason)


def why_skipped(run: Run, step: Step) -> str:
    plan = run.plan
    if step.child in plan.graph.for_each and step.position is None:
        return f"There is nothing under {value_label(plan, plan.graph.for_each[step.child])}."
    needed = (name for name in plan.graph.order if name in plan.required_steps(step.child))
    if skipped := [name for name in needed if run.steps_of(name)[0].outcome == StepOutcome.SKIPPED]:
        return f"It needs {step_label(plan, skipped[0])}, which was skipped."
    tests = (f"{value_label(plan, name)} {test}" for name, test in plan.graph.when.get(step.child, {}).items())
    return f"It is done only when {' and '.join(tests)}."


def coordinators(run: Run, event: Event[Body]) -> str | None:
    """The sentences that need the author's labels, or that an auditor's wording would leave unclear."""
    if isinstance(event.body, Claimed) and event.body.skipped is not None:
        return f"Skipped. {why_skipped(run, run.steps[event.address.step])}"
    if event is run.closure and attention.was_replaced(run):
        return f"{event.signer.holder} gave a corrected row, which takes this one's place."
    if isinstance(event.body, Checked) and not isinstance(event.body, Rechecked):
        step = run.steps[event.address.step]
        if event is step.check and step.outcome == StepOutcome.HALTED_BEFORE_EFFECT:
            return "The records were read back. Nothing was saved."
    if isinstance(event.body, Requested) and event.body.corrected:
        lists = run.plan.graph.for_each
        names = (
            f"item {position_of(name)} of {value_label(run.plan, lists[child_of(name)])}"
            if position_of(name)
            else value_label(run.plan, name)
            for name in event.body.corrected
        )
        return f"{event.signer.holder} corrected {', '.join(dict.fromkeys(names))}, and carried the run on."
    return None


def system_said(reply: str) -> dict[str, str]:
    """A reply's members by name, if it is a JSON object. Otherwise all of it, under no name."""
    return _fields(None, reply)


def absent(troubles: list[Trouble]) -> str:
    """Says what each missing service would do, since a coordinator does not know them by name."""
    jobs = {
        "executor": "save to {}",
        "verifier": "check records in {}",
        "admission": "start steps",
        "receipt": "sign receipts",
    }
    systems = {job: [one.system or "" for one in troubles if one.service == name] for name, job in jobs.items()}
    return f"Nothing is running to {', or to '.join(job.format(' or '.join(of)) for job, of in systems.items() if of)}."


def plainly(troubles: list[Trouble]) -> dict[str, list[Trouble]]:
    """What to tell people, with the troubles behind each sentence."""
    told: dict[str, list[Trouble]] = {}
    for trouble in troubles:
        told.setdefault(trouble.kind.plainly.format(about=trouble.about), []).append(trouble)
    return told


def cause(reason: Reason | Refusal) -> str:
    said = _CAUSES.get(reason.code, reason.cause)
    return unmarked(said.replace("before its submitter knew your key", "before you were added"))


def unmarked(text: str) -> str:
    """Without the marks around an author's names, or a read's name, which would then pass for a word."""
    return _FAILED_READ.sub("The records could not be read", text).replace("`", "")


def remedy(reason: Reason | Refusal) -> str:
    return _REMEDIES.get(reason.code) or without_commands(reason.remedy)


def without_commands(text: str) -> str:
    """Only the sentences that someone with no terminal can act on."""
    text = _SHARE_COMMAND.sub(
        lambda found: f", under Colleagues{f', with work since {found[1]}' if found[1] else ''}", text
    )
    for command, instead in _ON_THE_PAGE.items():
        text = re.sub(command, instead, text)
    sentences = re.split(r"(?<=\.) +", text)
    return unmarked(" ".join(one for one in sentences if not _FOR_A_TERMINAL.search(one)))


def comparison(difference: Difference) -> Comparison:
    where = plain(difference.read) + (f", record {difference.record}" if difference.record else "")
    expected, found = (_fields(difference.field, text) for text in (difference.expected, difference.found))
    return Comparison(_PROBLEMS[difference.problem], where, expected, found)


def _fields(name: str | None, text: str | None) -> dict[str, str]:
    """A whole record comes as JSON, unless it was cut short."""
    if text is None:
        return {}
    try:
        record = None if name else json.loads(text, parse_int=str, parse_float=str)
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        return {name or "": text}
    return {key: _spelt(value) for key, value in record.items()}


def _spelt(value: object) -> str:
    """Many systems give a field's complaints as a list of sentences."""
    if isinstance(value, list) and value and all(isinstance(part, str) for part in value):
        return "; ".join(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
