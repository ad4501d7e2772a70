"""Follows a page of the docs as a reader would."""

import os
import re
import subprocess
import sys
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def follow(page: str, folder: Path) -> str:
    """Write each block that begins with a file name, and run each `sh` block, in order. Returns the output."""
    script = ["set -eu"]
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```$", (DOCS / page).read_text(), re.DOTALL | re.MULTILINE):
        if named := re.match(r"# ([\w./-]+\.\w+)\n", block):
            script.append(f"mkdir -p $(dirname {named[1]}); cat > {named[1]} <<'BLOCK'\n{block}BLOCK")
        elif language == "sh":
            script.append(block)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(
        ["bash", "-c", "\n".join(script)],
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
