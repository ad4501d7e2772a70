"""Every code with its cause and remedy, from the places in the source that make one."""

import ast
import itertools
import re
from collections import defaultdict

from handfast.contracts.capability.judge import _IN_WORDS, CHECK_THE_RECORD
from handfast.contracts.values.records import unreadable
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


def catalogue():
    """For each code, its pairs of cause and remedy."""
    found = defaultdict(list)
    for code, cause, remedy in itertools.chain(_written_out(), _put_together()):
        found[code].append((cause, remedy))
    return found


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
    for module in modules:
        yield from _made_in(module, dict(importable))


def _made_in(node, names):
    """Walks in the order of the source, so that `names` has what each variable was last given."""
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        names = dict(names)
    if isinstance(node, ast.Call) and (maker := ast.unparse(node.func).rpartition(".")[2]) in MAKERS:
        given = dict(zip(MAKERS[maker], node.args, strict=False)) | {each.arg: each.value for each in node.keywords}
        codes, causes, remedies = (_texts(given.get(name), names) for name in ("code", "cause", "remedy"))
        if "remedy" not in MAKERS[maker]:
            causes, remedies = [f"{cause}." for cause in causes], [unreadable("", "").remedy]
        yield from itertools.product(filter(CODE.fullmatch, codes), causes, remedies)
    for child in ast.iter_child_nodes(node):
        yield from _made_in(child, names)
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
