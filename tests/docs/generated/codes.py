"""Every code with its cause and remedy, from the places in the source that make one."""

import ast
import itertools
import re
from collections import defaultdict
from functools import cache

from handfast.contracts.capability.judge import _IN_WORDS, CHECK_THE_RECORD
from handfast.contracts.values.records import unreadable
from handfast.events.log.signing import broken
from handfast.events.views.troubles import KINDS
from handfast.events.views.wording import _ACTIONS
from tests.docs.generated.markdown import literal, table
from tests.support.pages import DOCS

HOLE = "…"  # Stands for what only a run knows.
CODE = re.compile(r"[a-z]+\.[a-z_]+")
# What makes a code, and its first arguments.
MAKERS = {
    **dict.fromkeys(["Refusal", "Transient", "Reason", "Ambiguity", "Unexplained"], ("code", "cause", "remedy")),
    **dict.fromkeys(["unreadable", "unavailable"], ("code", "cause")),
    "Problem": ("status", "code", "cause", "remedy"),
    "Trouble": ("code", "cause"),
}
# Where the source has no words for a code, or puts them together out of sight.
DESCRIBED = {
    "approval.not_asked": ("That step is not waiting for an answer.", "See `handfast status`."),
    "archive.in_doubt": ("The run has a save in doubt.", "Reconcile it, then resume or close it."),
    "archive.open": ("The run is still open.", "Let it end, or cancel it and then close it."),
    "archive.recent": ("The run was finished with too recently.", "A later archive will take it."),
    "archive.resumable": ("The run can still be resumed.", "Resume it, or close it with `--handled-outside`."),
    "browser.foreign": ("The page tried to reach another origin.", "Look at the app, and at the action's steps."),
    "browser.popup": ("The page opened a pop-up, tab or dialog.", "Look at the app, and at the action's steps."),
    "browser.write": ("The page tried to write before the save.", "Move that step into `save`."),
    "certificate.expired": ("A certificate has expired.", KINDS["certificate.expired"].remedy),
    "certificate.expiring": ("A certificate expires within 30 days.", KINDS["certificate.expiring"].remedy),
    "demo.not_admitted": ("A step of the demo failed its trials.", "Run the demo again."),
    "gateway.bad_body": ("The body is not sound JSON.", "Send the parameters as one JSON object."),
    "gateway.no_route": ("The gateway has no such path or method.", "See `/openapi.json`."),
    "log.behind": ("In `/readyz`: the service has over 1,000 entries still to read.", "Wait for it to catch up."),
    "log.entries_lost": ("The log lacks entries that it once held.", "Put a backup back with `handfast restore`."),
    "reconcile.continued": ("The run has been carried on by another.", "Deal with that one."),
    "resolution.handled_outside": ("A person closed the run, as dealt with outside.", "Its scope is free."),
    "resolution.not_saved": ("A person found that nothing was saved.", "Its scope is free."),
    "resolution.saved": ("A person found that the save had landed.", "Its scope is free."),
    "resolution.unsent": ("After a restore, every executor has attested that it did not send the step.", "Resume it."),
    "rule.resolution": ("The log does not bear out this finding.", broken("", "").remedy),
    "run.already_cancelled": ("The run was cancelled already.", "See `handfast status`."),
    "run.overdue": ("A step has not moved for too long.", "Check its service, and that service's link."),
    "service.absent": ("A service that is needed is not running.", KINDS["service.absent"].remedy),
}


def tables():
    sections = []
    for family, codes in itertools.groupby(sorted(catalogue().items()), lambda item: item[0].partition(".")[0]):
        rows = [row for code, sayings in codes for row in _rows(code, sayings)]
        sections += [f"### {family}", table(["Code", "Says", "Remedy"], rows)]
    return "\n\n".join(sections)


def _rows(code, sayings):
    """One for each remedy, with the causes that it answers."""
    for index, remedy in enumerate(dict.fromkeys(remedy for _, remedy in sayings)):
        causes = [cause for cause, its_remedy in sayings if its_remedy == remedy]
        yield "" if index else f"`{code}`", _lines(causes), _lines([remedy])


def _lines(texts):
    return "<br>".join(dict.fromkeys(literal(text.strip()) for text in texts if re.search("[A-Za-z]{2}", text))) or HOLE


@cache
def catalogue():
    """For each code, its pairs of cause and remedy."""
    found = defaultdict(list)
    for code, cause, remedy in itertools.chain(_written_out(), _put_together()):
        found[code].append((cause, remedy))
    return found | {code: [saying] for code, saying in DESCRIBED.items()}


def _put_together():
    """The codes whose second word is a variable."""
    for problem, words in _IN_WORDS.items():
        yield f"check.{problem}", f"In the read `{HOLE}`, {words}.", CHECK_THE_RECORD
    for status in ("failed", "unanswered", "accepted"):
        yield f"action.{status}", _ACTIONS[status], "The check decides."


def _written_out():
    paths = sorted(path for top in ("contracts", "events", "services") for path in (DOCS.parent / top).rglob("*.py"))
    modules = [ast.parse(path.read_text()) for path in paths]
    importable = {}
    for statement in (statement for module in modules for statement in module.body):
        _note(statement, importable)
    importable = {name: texts for name, texts in importable.items() if name.isupper()}
    shared = _helpers(statement for module in modules for statement in module.body)
    for module in modules:
        imported = [alias.name for node in ast.walk(module) if isinstance(node, ast.ImportFrom) for alias in node.names]
        helpers = {name: shared[name] for name in imported if name in shared} | _helpers(ast.walk(module))
        yield from _made_in(module, dict(importable), helpers)


def _helpers(nodes):
    """Functions that make a code from their caller's words."""
    return {
        node.name: node
        for node in nodes
        if isinstance(node, ast.FunctionDef) and {"cause", "problem"} & {each.arg for each in node.args.args}
    }


def _arguments(parameters, call):
    return dict(zip(parameters, call.args, strict=False)) | {each.arg: each.value for each in call.keywords}


def _made_in(node, names, helpers):
    """Walks in the order of the source, so that `names` has what each variable was last given."""
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        names = dict(names)
    if isinstance(node, ast.Call) and (maker := ast.unparse(node.func).rpartition(".")[2]) in MAKERS:
        given = _arguments(MAKERS[maker], node)
        codes, causes, remedies = (_texts(given.get(name), names) for name in ("code", "cause", "remedy"))
        if maker == "Trouble":
            yield from ((code, cause, KINDS[code].remedy) for code in codes if code in KINDS for cause in causes)
            return
        if "remedy" not in MAKERS[maker]:
            causes, remedies = [f"{cause}." for cause in causes], [unreadable("", "").remedy]
        yield from itertools.product(filter(CODE.fullmatch, codes), causes, remedies)
    elif isinstance(node, ast.Call) and (helper := helpers.get(ast.unparse(node.func))):
        given = _arguments([each.arg for each in helper.args.args], node)
        inside = names | {name: _texts(value, names) for name, value in given.items()}
        yield from _made_in(helper, inside, {name: other for name, other in helpers.items() if other is not helper})
    for child in ast.iter_child_nodes(node):
        yield from _made_in(child, names, helpers)
    _note(node, names)


def _note(statement, names):
    match statement:
        case ast.Assign(targets=[ast.Name(name)], value=value):
            names[name] = _texts(value, names)
        case ast.AugAssign(target=ast.Name(name)) if name in names:
            names[name] = [text + HOLE for text in names[name]]
        case ast.Assign(targets=[ast.Tuple(targets)], value=ast.Tuple(values)):
            for target, value in zip(targets, values, strict=False):
                _note(ast.Assign([target], value), names)


def _texts(node, names):
    """What an expression can be, as far as the source says."""
    match node:
        case ast.Constant(str(text)):
            return [text]
        case ast.Name(name) if name in names:
            return names[name]
        case ast.IfExp(body=one, orelse=other):
            return _texts(one, names) + _texts(other, names)
        case ast.FormattedValue(value):
            return _texts(value, names)
        case ast.JoinedStr(parts):
            return ["".join(texts) for texts in itertools.product(*(_texts(part, names) for part in parts))]
    return [HOLE]
