"""The rivals' software, pinned, and installed into the cache on first use."""

import shutil
import sys
from functools import cache
from importlib.metadata import version
from pathlib import Path

from tests.support.outside import cached, call

ROOT = Path(__file__).parents[3]
# Without sniffio, httpcore searches the disk for it several times in each request.
LIBRARIES = ["temporalio==1.38.0", "dbos==3.9.0", "sniffio==1.3.1", f"httpx=={version('httpx')}"]
TEMPORAL_CLI = "temporalio-cli=1.7.0"


@cache
def rivals_python() -> Path:
    def build(folder):
        call(sys.executable, "-m", "venv", folder)
        call(folder / "bin/pip", "install", "--quiet", *LIBRARIES)

    return cached("-".join(LIBRARIES).replace("==", "-"), build) / "bin/python"


@cache
def temporal() -> Path:
    def build(folder):
        if not shutil.which("micromamba"):
            sys.exit("Temporal's CLI is missing. Put `temporal` on PATH, or `micromamba`, which can install it.")
        call(
            "micromamba", "create", "-y", "-p", folder / "env", "--override-channels", "-c", "conda-forge", TEMPORAL_CLI
        )

    return Path(shutil.which("temporal") or cached(TEMPORAL_CLI.replace("=", "-"), build) / "env/bin/temporal")


@cache
def postgresql() -> Path:
    """The folder of its programs."""

    def find():
        on_path = shutil.which("initdb")
        return max(Path("/usr/lib/postgresql").glob("*/bin"), default=on_path and Path(on_path).parent)

    if not find():
        call(ROOT / "tests/install-programs")
    return find() or sys.exit("PostgreSQL is missing. Install the package `postgresql`.")
