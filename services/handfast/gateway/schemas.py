"""A parent's inputs as JSON Schema."""

import string
from typing import Any, TypeAlias

from handfast.contracts.documents import ODD_SPACES
from handfast.contracts.process.inputs import required_inputs
from handfast.contracts.process.items import MAX_ITEMS
from handfast.contracts.process.labels import value_label
from handfast.contracts.process.plan import Plan
from handfast.contracts.values.params import Param
from handfast.contracts.values.typed import DECIMAL, INTEGER
from handfast.gateway.parameters import FILE_NAME, MOST_DIGITS, types_of

Schema: TypeAlias = dict[str, Any]

_SPACES = "".join(f"\\u{ord(space):04x}" for space in string.whitespace + ODD_SPACES)
_BASE64 = "^(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$"
_HUGE = float(f"1e{MOST_DIGITS - 1}")
_SIZED: Schema = {"minimum": -_HUGE, "maximum": _HUGE}

# A value may come as JSON's own type, or as the text that a form or a command line would give.
_SCHEMAS: dict[str, Schema] = {
    "text": {"type": ["string", "number", "boolean"], "pattern": f"^[{_SPACES}]*[^\\u0000{_SPACES}][^\\u0000]*$"},
    "integer": {"type": ["integer", "string"], "pattern": f"^(?:{INTEGER.pattern})$", **_SIZED},
    "decimal": {"type": ["number", "string"], "pattern": f"^{DECIMAL.pattern}$", **_SIZED},
    "boolean": {"type": ["boolean", "string"], "pattern": "^(?:[Tt][Rr][Uu][Ee]|[Ff][Aa][Ll][Ss][Ee])$"},
    "date": {"type": "string", "format": "date"},
    "datetime": {"type": "string", "format": "date-time"},
    "file": {
        "type": "object",
        "properties": {
            "name": {"type": "string", "pattern": f"^{FILE_NAME}$", "description": "Its ending gives the media type."},
            "content": {"type": "string", "contentEncoding": "base64", "pattern": _BASE64},
        },
        "required": ["content"],
        "additionalProperties": False,
    },
}


def inputs_schema(plan: Plan) -> Schema:
    always, at_most = required_inputs(plan, _can_be_ruled_out(plan)), required_inputs(plan, set())
    properties = {}
    for name, param in types_of(plan).items():
        schema: Schema = {"not": {"type": "null"}} if name in always else {}
        if param is not None:
            choices = param.choices or _choices(plan, name)
            schema = _schema(param.model_copy(update={"optional": name not in always, "choices": choices}))
        if name in plan.graph.for_each.values():
            schema["maxItems"] = MAX_ITEMS
        if name in at_most and name not in always:
            schema["description"] = "Required, unless the other inputs rule out every step that takes it."
        properties[name] = {"title": value_label(plan, name), **schema}
    return {"type": "object", "properties": properties, "required": sorted(always), "additionalProperties": False}


def _can_be_ruled_out(plan: Plan) -> set[str]:
    children: set[str] = set()
    for child in plan.graph.order:
        tests_an_input = any("." not in name for name in plan.graph.when.get(child, ()))
        if tests_an_input or not children.isdisjoint(plan.required_steps(child)):
            children.add(child)
    return children


def _choices(plan: Plan, name: str) -> tuple[str, ...]:
    """A parent's own type for an input does not know the codes of the step that takes it."""
    takers = (step.interface.params[name] for child, step in plan.steps.items() if name in plan.supplied(child))
    return next((param.choices for param in takers if param.choices), ())


def _schema(param: Param) -> Schema:
    if param.choices:
        schema: Schema = {"enum": list(param.choices)}
    elif param.item is not None:
        schema = {"type": "array", "items": _schema(param.item)}
    elif param.type == "object":
        schema = {
            "type": "object",
            "properties": {name: _schema(field) for name, field in param.fields.items()},
            "required": [name for name, field in param.fields.items() if not field.optional],
            "additionalProperties": False,
        }
    elif param.type == "text" and param.optional:
        return {"type": ["string", "number", "boolean", "null"], "pattern": "^[^\\u0000]*$"}
    else:
        schema = dict(_SCHEMAS[param.type])
    return {"anyOf": [schema, {"enum": [None, ""]}]} if param.optional else schema
