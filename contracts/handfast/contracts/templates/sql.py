"""SQL as a capability writes it. `:name` and `{name}` both become bound parameters."""

import re
from functools import lru_cache
from typing import Annotated

from pydantic import AfterValidator

from handfast.contracts.templates.text import Bindings, Reference, parts
from handfast.contracts.values.typed import Value

_NAME = r"[A-Za-z_][A-Za-z0-9_]*(?:\.[A-Za-z0-9_]+)*"
_TOKEN = re.compile(
    r"""(?P<quoted>'[^']*'|"[^"]*"|\$\$.*?\$\$)|(?P<comment>--[^\n]*|/\*.*?\*/)"""
    rf"|::|:(?P<colon>{_NAME})|\{{(?P<brace>{_NAME})\}}|:|(?P<end>;)",
    re.DOTALL,
)
_TRANSACTION_CONTROL = re.compile(r"(abort|begin|commit|end|rollback|start)\b", re.IGNORECASE)


@lru_cache(maxsize=1024)
def compile_sql(query: str) -> tuple[str, tuple[str, ...]]:
    """The query in SQLAlchemy's spelling, with parameters p0, p1 and so on, and the name behind each."""
    names: list[str] = []

    def rewrite(token: re.Match[str]) -> str:
        if name := token["colon"] or token["brace"]:
            names.append(name)
            return f"(:p{len(names) - 1})"  # The brackets keep a following `::cast` apart from it.
        text = token[0]
        if token["end"]:  # It can only be the last token, and would keep the query from being a subquery.
            return ""
        if token["quoted"] and "{" in text:
            pieces = parts(text)
            if any(isinstance(piece, Reference) for piece in pieces):
                raise ValueError("a {name} in SQL is a bound parameter, so it must not be inside quotes")
            text = "".join(map(str, pieces))
        return text if text == "::" else text.replace(":", r"\:")

    return _TOKEN.sub(rewrite, query), tuple(names)


def bind_sql(query: str, bindings: Bindings) -> tuple[str, dict[str, Value | None]]:
    text, names = compile_sql(query)
    return text, {f"p{index}": bindings.value(name) for index, name in enumerate(names)}


def _compiles(query: str) -> str:
    bare = _TOKEN.sub(lambda token: " " if token["comment"] else token["end"] or "?", query).strip().removesuffix(";")
    if not bare:
        raise ValueError("it is empty")
    if ";" in bare:
        raise ValueError("it should be one statement; an action takes several as a list")
    if _TRANSACTION_CONTROL.match(bare):
        raise ValueError("Handfast begins and ends the transaction itself")
    compile_sql(query)
    return query


Sql = Annotated[str, AfterValidator(_compiles)]
