"""An action with its values filled in, for a person to read. It leaves out what deploy.yaml adds, such as a token."""

import shlex
from urllib.parse import urlencode

from handfast.contracts.capability.actions import CommandAction, HttpAction, SqlAction
from handfast.contracts.capability.definition import Capability
from handfast.contracts.templates.sql import compile_sql
from handfast.contracts.templates.text import Bindings
from handfast.contracts.values.records import dump_exact
from handfast.contracts.values.typed import Value


def request_lines(capability: Capability, bindings: Bindings) -> list[str]:
    files = {
        f"{name}.path": Value("text", f"<{name}>") for name in capability.params if f"{name}.path" in bindings.inputs
    }
    bindings = Bindings({**bindings.inputs, **files}, bindings.found)
    match capability.action:
        case HttpAction() as action:
            lines = [f"{action.method} {action.filled_target(bindings)}"]
            lines += [f"{name}: {text}" for name, text in action.filled_headers(bindings).items()]
            if body := action.filled_body(bindings):
                lines.append(urlencode(body.fields) if body.content is None else body.content.decode())
            return lines + ([f"<{action.file}>"] if action.file else [])
        case SqlAction() as action:
            return [
                line
                for statement in action.query
                for each in bindings.each(statement.for_each)
                for line in (" ".join(statement.query.split()), *_values(compile_sql(statement.query)[1], each))
            ]
        case CommandAction() as action:
            return [shlex.join(bindings.arguments(action.argv)), *_values(tuple(capability.params), bindings)]
        case action:
            return [
                f"The {action.kind} action",
                *_values(tuple(action.references()) or (*capability.params,), bindings),
            ]


def _values(names: tuple[str, ...], bindings: Bindings) -> list[str]:
    named = [name for name in dict.fromkeys(names) if "[]" not in name]
    values = ", ".join(f"{name} = {dump_exact(bindings.json(f'{{{name}}}')).decode()}" for name in named)
    return [f"with {values}"] if values else []
