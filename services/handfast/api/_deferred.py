"""Imports each public name when it is first used, so that a program loads only the parts that it calls."""

import ast
import inspect
import sys
from collections.abc import Callable
from importlib import import_module


def on_first_use(module_name: str) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """The `__getattr__` and `__dir__` of a module whose imports stand under `if TYPE_CHECKING`."""
    module = sys.modules[module_name]
    (block,) = (part for part in ast.parse(inspect.getsource(module)).body if isinstance(part, ast.If))
    imports = (line for line in block.body if isinstance(line, ast.ImportFrom))
    homes = {name.name: str(line.module) for line in imports for name in line.names}

    def find(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {module_name!r} has no attribute {name!r}", name=name, obj=module)
        setattr(module, name, found := getattr(import_module(homes[name]), name))
        return found

    return find, lambda: sorted({*vars(module), *homes})
