"""What is known of the Python that runs sealed code, from asking it."""

import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import Any

from handfast.contracts.code.manifest import dig
from handfast.contracts.encoding import Model
from handfast.contracts.refusal import Refusal
from handfast.services.site.code_settings import CodeSettings

_QUESTION = """
import importlib.metadata, json, re, sys
found = reversed([d.metadata for d in importlib.metadata.distributions()])  # The first on the path wins.
print(json.dumps({
    "executable": sys.executable,
    "prefixes": [sys.prefix, sys.base_prefix],
    "implementation": sys.implementation.name,
    "version": "%d.%d" % sys.version_info[:2],
    "distributions": {re.sub(r"[-_.]+", "-", d["Name"]).lower(): d["Version"] for d in found if d["Name"]},
}))
"""


class Interpreter(Model):
    executable: Path
    prefixes: tuple[Path, ...]
    implementation: str
    version: str
    distributions: dict[str, str]

    @property
    def environment(self) -> dict[str, Any]:
        """The document behind `runtime_environment_digest`. It names no path, so equal machines agree."""
        described = self.model_dump(include={"implementation", "version", "distributions"})
        return {"schema_version": "handfast.code-environment/v1", **described}

    @property
    def files(self) -> list[Path]:
        """What it needs to start and to import. Never a whole prefix, which may be someone's home or project."""
        links = [self.executable]
        while links[-1].is_symlink():
            links.append(links[-1].parent / links[-1].readlink())
        prefixes = {*self.prefixes, *(link.parents[1] for link in links if link.parent.name == "bin")}
        return [prefix / part for prefix in sorted(prefixes) for part in ("bin", "lib", "lib64", "pyvenv.cfg")]


def interpreter(settings: CodeSettings) -> Interpreter:
    return _ask(settings.python or Path(sys.executable))


def environment_digest(settings: CodeSettings) -> str:
    """What an admission must name for its code to run here."""
    return settings.runtime_environment_digest or dig(interpreter(settings).environment)


@cache
def _ask(python: Path) -> Interpreter:
    try:
        command = [str(python.absolute()), "-I", "-c", _QUESTION]
        answer = subprocess.run(command, env={}, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=60)
        return Interpreter.model_validate_json(answer.stdout)
    except (OSError, subprocess.SubprocessError, ValueError):
        cause = f"{python} does not run as a Python interpreter."
        raise Refusal("site.python", cause, "Correct `code.python` in deploy.yaml.") from None
