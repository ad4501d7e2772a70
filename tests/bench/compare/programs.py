"""The rivals' software, pinned, and installed into the cache on first use."""

import shutil
import sys
from functools import cache
from importlib.metadata import version
from pathlib import Path

from tests.support.outside import call, from_conda_forge, python_with

ROOT = Path(__file__).parents[3]
LIBRARIES = ["temporalio==1.38.0", "dbos==3.9.0", *(f"{name}=={version(name)}" for name in ("aiohttp", "httpx"))]
TEMPORAL_CLI = "temporalio-cli=1.7.0"


def rivals_python() -> Path:
    return python_with(LIBRARIES)


def temporal() -> Path:
    return from_conda_forge(TEMPORAL_CLI, "temporal")


@cache
def postgresql() -> Path:
    """The folder of its programs."""

    def find():
        on_path = shutil.which("initdb")
        return max(Path("/usr/lib/postgresql").glob("*/bin"), default=on_path and Path(on_path).parent)

    if not find():
        call(ROOT / "tests/install-programs")
    return find() or sys.exit("PostgreSQL is missing. Install the package `postgresql`.")
