"""Follows a page of the docs as a reader would."""

import os
import re
import subprocess
import sys
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"

# A reader waits for a server's `ready`. Whatever the page has left running is stopped at its end.
PRELUDE = """set -eu
trap 'kill $(jobs -p) 2> /dev/null || true; wait' EXIT
until_ready() {
    local output=$(mktemp "$STARTED_IN/server.XXXXXX")
    "$@" > "$output" &
    until grep -q ^ready "$output"; do kill -0 $!; sleep 0.1; done
}
STARTED_IN=$PWD
"""


def blocks(page: str) -> list[tuple[str, str]]:
    """The language and the text of each fenced block."""
    return re.findall(r"^```(\w*)\n(.*?)^```$", (DOCS / page).read_text(), re.DOTALL | re.MULTILINE)


def follow(page: str, folder: Path) -> str:
    """Write each block that begins with a file name, and run each `sh` block, in order. Returns the output."""
    script = [PRELUDE]
    for language, block in blocks(page):
        if named := re.match(r"# ([\w./-]+\.\w+)\n", block):
            script.append(f"mkdir -p $(dirname {named[1]}); cat > {named[1]} <<'BLOCK'\n{block}BLOCK")
        elif language == "sh":
            script.append(re.sub(r"^(.*) &$", r"until_ready \1", block, flags=re.MULTILINE))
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
