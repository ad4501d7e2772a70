"""Sealed code made from a few lines of Python."""

import json
import sys
import textwrap
from contextlib import asynccontextmanager

from handfast.contracts.code.recipe import Recipe, build_archive
from handfast.services.sandbox import unpacked
from handfast.services.site.code_settings import CodeSettings

PYTHON = "{}.{}".format(*sys.version_info)
TRUSTING = CodeSettings(allow_trusted=True)
PRELUDE = """\
import json, os, pathlib, sys, time
given = json.load(open(os.environ["OPENADAPT_PROCESS_INPUT"]))
out = pathlib.Path(os.environ["OPENADAPT_PROCESS_OUTPUT"])
"""


def sealed(script="", outputs=None, **permissions):
    """An archive and its manifest. The script has `given` and `out`; `outputs` maps names to paths."""
    declared = {name: {"path": path, "media_type": "text/plain"} for name, path in (outputs or {}).items()}
    recipe = Recipe(name="test", outputs=declared, permissions=permissions)
    return build_archive(recipe, {"main.py": (PRELUDE + textwrap.dedent(script)).encode()}, default_python=PYTHON)


@asynccontextmanager
async def running(code, settings=TRUSTING, **given):
    async with unpacked(*code, settings) as sandbox:
        yield await sandbox.run(json.dumps(given, default=str).encode())


async def run(code, settings=TRUSTING, **given):
    async with running(code, settings, **given) as finished:
        return finished
