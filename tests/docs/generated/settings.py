"""The settings of deploy.yaml: names and defaults from the models, and words from each field's docstring."""

import ast
import inspect
import itertools
import json
import typing
from pathlib import Path

from pydantic import BaseModel

from handfast.services.site.access import Access
from handfast.services.site.config import Settings
from tests.docs.generated.markdown import table

HEADINGS = ["Setting", "Default", "Means"]


def tables():
    return "\n\n".join(
        [
            "## The deployment",
            table(HEADINGS, rows(Settings, "", {Access: "[below](#under-act-and-read)"})),
            "## Under `act` and `read`",
            table(HEADINGS, rows(Access, "", {})),
        ]
    )


def rows(model, prefix, described):
    """A model that occurs again is pointed to, by its entry in `described`."""
    meanings = _docstrings(model)
    for name, field in model.model_fields.items():
        if name not in meanings:
            raise LookupError(f"{model.__name__}.{name} needs a docstring, on the line below it.")
        types = list(_types_in(field.annotation))
        inner = next((each for each in types if inspect.isclass(each) and issubclass(each, BaseModel)), None)
        by_name = dict in map(typing.get_origin, types)
        words = [
            meanings[name],
            _choices(types, "By" if by_name else "One of"),
            inner in described and f"Its fields are as {described[inner]}.",
        ]
        yield f"`{prefix}{name}`", _default(field), " ".join(filter(None, words))
        if inner and inner not in described:
            described[inner] = f"for `{prefix}{name}`"
            yield from rows(inner, f"{prefix}{name}.{'NAME.' * by_name}", described)


def _docstrings(model):
    (definition,) = ast.parse(inspect.getsource(model)).body
    return {
        field.target.id: below.value.value
        for field, below in itertools.pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr)
    }


def _types_in(annotation):
    yield annotation
    for argument in typing.get_args(annotation):
        yield from _types_in(argument)


def _choices(types, lead):
    words = [word for each in types if typing.get_origin(each) is typing.Literal for word in typing.get_args(each)]
    return f"{lead} {', '.join(f'`{word}`' for word in words)}." if len(words) > 1 else ""


def _default(field):
    if field.is_required():
        return "required"
    if isinstance(field.default, int | float):
        return f"`{json.dumps(field.default)}`"
    return f"`{field.default}`" if isinstance(field.default, str | Path) else ""
