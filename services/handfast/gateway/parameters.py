"""From a request's body to a run's parameters."""

import base64
import re
from collections.abc import Mapping
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Any

from handfast.contracts.process.plan import Plan
from handfast.contracts.refusal import Refusal
from handfast.contracts.values.params import Param, load_params
from handfast.contracts.values.records import Number
from handfast.contracts.values.stored_file import FILE
from handfast.gateway.problems import Problem
from handfast.operations.runs.inputs import file_inputs
from handfast.services.site.files import write_bytes

# 60 characters are within the 255 bytes that file systems allow.
FILE_NAME = r"[^./\\\x00-\x1f\x7f][^/\\\x00-\x1f\x7f]{0,59}"
MOST_DIGITS = 100  # On either side of the point, as for a number that is written out.


def types_of(plan: Plan) -> dict[str, Param | None]:
    """Each input that a caller may give. None for one of no declared type, such as only code takes."""
    names = [*plan.plain_inputs, *plan.graph.for_each.values(), *getattr(plan.parent, "inputs", ())]
    files = file_inputs(plan)
    return {name: files.get(name) or plan.type_of(name) for name in names}


def parameters_in(body: bytes, plan: Plan, folder: Path) -> dict[str, Any]:
    """A file's content is written into `folder`. No other path can come out of here."""
    try:
        given = load_params(body, "The body", is_yaml=False)
    except Refusal as refusal:
        status = 422 if refusal.code == "file.invalid" else 400
        raise Problem(status, "gateway.bad_body", refusal.cause, "Send the parameters as one JSON object.") from None
    types = types_of(plan)
    for name in given.keys() - types.keys():
        cause = f"The process takes no parameter named {name[:128]!r}."
        raise Refusal("param.unknown", cause, f"The parameters are: {', '.join(types) or 'none'}.")
    return {
        name: _written(name, value, folder / str(index))
        if (param := types[name]) and param.type == FILE
        else _shaped(name, value, param)
        for index, (name, value) in enumerate(given.items())
    }


def _shaped(name: str, given: Any, param: Param | None) -> Any:
    """On a command line every value is text. Here a list where a text belongs is a mistake, and so is the reverse."""
    if param is None or given is None or (given == "" and param.optional):
        return given
    if param.is_scalar and not isinstance(given, list | dict):
        is_number = isinstance(given, Number) and param.type in ("integer", "decimal")
        return _written_out(given, whole=param.type == "integer") if is_number else given
    if param.type == "list" and isinstance(given, list):
        return [_shaped(f"{name}[{index}]", item, param.item) for index, item in enumerate(given)]
    if param.type == "object" and isinstance(given, dict):
        return {key: _shaped(f"{name}.{key}", item, param.fields.get(key)) for key, item in given.items()}
    wanted = "one value, and no list or object" if param.is_scalar else f"a JSON {param.type}"
    raise Refusal("param.mistyped", f"The parameter {name} must be {wanted}.", "Correct it and try again.")


def _written_out(number: Number, *, whole: bool) -> Number:
    """JSON libraries write 0.0000001 as 1e-7, and some write 4 as 4.0. No digit is lost."""
    try:
        value = Decimal(number)
    except InvalidOperation:
        return number
    if abs(value.adjusted()) > MOST_DIGITS:
        return number
    return Number(int(value)) if whole and value == int(value) else Number(format(value, "f"))


def _written(name: str, given: Any, folder: Path) -> str | None:
    if given is None or given == "":
        return None
    fields: Mapping[str, Any] = given if isinstance(given, dict) else {}
    file_name, content = fields.get("name", "file"), fields.get("content")
    if type(content) is not str or type(file_name) is not str or fields.keys() - {"name", "content"}:
        raise _not_a_file(name, "is a file, which is sent as its content and never as a path")
    if not re.fullmatch(FILE_NAME, file_name):
        raise _not_a_file(name, "needs a `name` of 1 to 60 characters, with no folder and no leading dot")
    try:
        data = base64.b64decode(content, validate=True)
    except ValueError:
        raise _not_a_file(name, "has a `content` that is not base64 on one line") from None
    write_bytes(folder / file_name, data, private=True)
    return str(folder / file_name)


def _not_a_file(name: str, problem: str) -> Refusal:
    remedy = 'Write it like {"name": "scan.pdf", "content": "BASE64"}.'
    return Refusal("param.mistyped", f"The parameter {name} {problem}.", remedy)
